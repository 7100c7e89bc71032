"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator

from tqdm import tqdm


def track_progress[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Iterate over `items`, with a progress bar only if standard error is a terminal."""
    return iter(tqdm(items, title, total, leave=False, disable=None))
