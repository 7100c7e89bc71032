"""MLflow tracking, the model registry, and the directory of published models."""
