"""Nested configs as the flat parameters of an MLflow run."""

from dataclasses import fields, is_dataclass


def flatten_config(config: object, prefix: str = "config") -> dict[str, str]:
    """Return each value as text under its dotted path, such as `config.optimiser.weight_decay`."""
    if not is_dataclass(config):
        return {prefix: str(config)}
    parameters: dict[str, str] = {}
    for field in fields(config):
        parameters |= flatten_config(getattr(config, field.name), f"{prefix}.{field.name}")
    return parameters
