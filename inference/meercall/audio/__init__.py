"""Finding, decoding and resampling audio."""
