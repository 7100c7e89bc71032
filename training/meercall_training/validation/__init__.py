"""Cross-validation, calibration, confidence intervals and model selection."""
