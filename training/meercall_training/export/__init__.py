"""Export of trained models to bundles."""
