"""Labelled data: the annotation formats, and the data set that is built from them."""
