"""The exceptions and warnings that users see, and functions that format their messages."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class MeercallError(Exception):
    """An invalid argument, input or installation. The message is written for the user.

    Examples:
        >>> import meercall
        >>> try:
        ...     meercall.search_recordings("alarm.wav", "card", top=0)
        ... except meercall.MeercallError as error:
        ...     print(error)
        top must be an integer from 1 to 100000, got 0
    """


class FileError(MeercallError):
    """An error in one file, or in one line of it.

    Attributes:
        file: The path, followed by the line number if there is one.
        reason: The error message, as a phrase that follows the path.
    """

    def __init__(self, file: object, reason: str) -> None:
        super().__init__(str(file), reason)
        self.file = str(file)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.file}: {self.reason}"


class UnavailableError(MeercallError):
    """An optional package or a pretrained checkpoint is not available."""


class MeercallWarning(UserWarning):
    """A condition that the user should know about. The CLI hides warnings of other categories.

    Examples:
        To turn these warnings into errors:

        >>> import warnings
        >>> import meercall
        >>> warnings.simplefilter("error", meercall.MeercallWarning)
    """


class OutputConflictWarning(MeercallWarning):
    """An existing file was not replaced, because it was edited or came from another input."""


def warn_user(message: str, category: type[MeercallWarning] = MeercallWarning) -> None:
    """Issue a warning that points to the first caller outside this package."""
    package_prefix = os.path.join(os.path.dirname(__file__), "")
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(package_prefix,))


def format_install_command(extra: str) -> str:
    """Return the command that installs meercall with `extra`, from the project's directory."""
    return f'uv tool install --python 3.14 ".[{extra}]"'


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` to an `UnavailableError` that says how to install `extra`."""
    try:
        yield
    except ImportError as error:
        raise UnavailableError(
            f"this needs the '{extra}' extra ({error}). "
            f"In meercall's directory, run: {format_install_command(extra)}"
        ) from error


def format_truncated_list(items: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and append the number of omitted items."""
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
