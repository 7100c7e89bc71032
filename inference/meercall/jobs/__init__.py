"""Parallel, resumable execution of a task over clips or blocks of recordings."""
