"""Signal processing with NumPy: the STFT, mel filter banks and noise normalisation."""
