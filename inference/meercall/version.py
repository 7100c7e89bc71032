"""The version of meercall."""

__version__ = "0.2.0"
