"""Validation of the API's arguments.

Each parser takes the name and the value of a parameter. It returns the value in a standard type,
or raises a `MeercallError` that names both.
"""

import math
import os
import reprlib
from collections.abc import Callable, Hashable, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Concatenate, get_args

from meercall.errors import MeercallError

type PathArgument = str | os.PathLike[str]
type PathsArgument = PathArgument | Iterable[PathArgument]
type StringsArgument = str | Iterable[str]


def make_argument_error(name: str, value: object, expected: str) -> MeercallError:
    """Return the error for the parameter `name`, whose `value` is not what is `expected`."""
    text = reprlib.Repr(maxstring=200, maxother=80).repr(value)
    return MeercallError(f"{name} must be {expected}, got {text}")


def parse_optional[T, **P](
    parse: Callable[Concatenate[str, object, P], T],
    name: str,
    value: object,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T | None:
    """Return None if `value` is None, and otherwise the result of `parse`."""
    return None if value is None else parse(name, value, *args, **kwargs)


def parse_path_string(name: str, value: object) -> str:
    """Return a path as a string. Unlike `Path`, this keeps its spelling for the `file` column."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    raise make_argument_error(name, value, "a path")


def parse_path(name: str, value: object) -> Path:
    """Return a string or a path-like object as a `Path`."""
    return Path(parse_path_string(name, value))


def parse_paths(name: str, value: object, *, allow_empty: bool = False) -> list[str]:
    """Return one path, or an iterable of paths, as a list of strings."""
    items = wrap_in_list(value)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise make_argument_error(name, value, "a path or a list of paths")
    if not (items or allow_empty):
        raise make_argument_error(name, items, "at least one path")
    return [parse_path_string(name, item) for item in items]


def parse_string(name: str, value: object) -> str:
    """Return `value` if it is a string."""
    if isinstance(value, str):
        return value
    raise make_argument_error(name, value, "a string")


def parse_strings(name: str, value: object) -> list[str]:
    """Return None, one string, or an iterable of strings, as a list."""
    items = [] if value is None else wrap_in_list(value)
    if not all(isinstance(item, str) for item in items):
        raise make_argument_error(name, value, "a string or a list of strings")
    return list(map(str, items))


def parse_choice(name: str, value: object, literal_type: object) -> str:
    """Return `value` if it is one of the strings of `literal_type`."""
    choices = get_args(literal_type)
    if isinstance(value, str) and value in choices:
        return value
    raise make_argument_error(name, value, f"one of {', '.join(map(repr, choices))}")


def parse_flag(name: str, value: object) -> bool:
    """Return `value` if it equals True or False."""
    if isinstance(value, Hashable) and value in {True, False}:
        return bool(value)
    raise make_argument_error(name, value, "True or False")


def parse_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` if it is an integer from `minimum` to `maximum`, inclusive."""
    is_bool = isinstance(value, bool)
    if isinstance(value, Integral) and not is_bool and minimum <= int(value) <= maximum:
        return int(value)
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    raise make_argument_error(name, value, f"an integer {bounds}")


def parse_number(name: str, value: object, minimum: float, maximum: float) -> float:
    """Return `value` if it is a real number from `minimum` to `maximum`, inclusive."""
    if isinstance(value, Real) and minimum <= float(value) <= maximum:
        return float(value)
    raise make_argument_error(name, value, f"a number from {minimum} to {maximum}")


def wrap_in_list(value: object) -> list[object]:
    """Return the items of an iterable, or a list that holds one string, path or other value."""
    if isinstance(value, Iterable) and not isinstance(value, str | os.PathLike):
        return list(value)
    return [value]
