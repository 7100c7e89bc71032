"""Call rates with confidence intervals, from the detections and the effort that `detect` saves."""
