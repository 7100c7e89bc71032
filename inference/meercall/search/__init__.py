"""Query-by-example search by spectrogram cross-correlation, which needs no trained model."""
