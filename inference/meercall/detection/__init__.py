"""Sound event detection: locating and classifying the calls in long recordings."""
