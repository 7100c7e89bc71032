"""Train the detector, a frame-level network for sound event detection."""
