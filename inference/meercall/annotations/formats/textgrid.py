"""Praat's TextGrid, in its long and short text formats."""

import re
from collections.abc import Iterator, Sequence

from meercall.annotations.types import Annotation
from meercall.errors import FileError
from meercall.results.types import Result
from meercall.storage.table_reader import normalise_column_name
from meercall.storage.text import read_text

SUFFIX = ".TextGrid"
# As in Praat, the tokens are quoted strings and free-standing numbers, and ! starts a comment.
TOKEN_PATTERN = re.compile(
    r'"((?:[^"]|"")*)"|![^\r\n]*|(?<!\S)(-?\d[\d.]*(?:e[+-]?\d+)?)(?!\S)', re.I
)
# Intervals in one tier cannot overlap, so `format_lines` may write several. They are read as one.
EXPORTED_TIER_PATTERN = re.compile(r"calls(_\d+)?")

type LabelledInterval = tuple[float, float, str]


def read_tier(path: str, tier_name: str | None) -> list[Annotation]:
    """Read the labelled intervals or points of one tier. Their `file` is empty.

    Args:
        path: The TextGrid file.
        tier_name: The normalised name of the tier. None means the only tier that has labels.

    Raises:
        FileError: The file is invalid, `tier_name` does not exist, or the tier is ambiguous.
    """
    tiers: dict[str, list[Annotation]] = {}
    for name, annotations in _parse_tiers(path):
        merged_name = "calls" if EXPORTED_TIER_PATTERN.fullmatch(name) else name
        tiers.setdefault(merged_name, []).extend(annotations)
    labelled_tiers = [name for name, annotations in tiers.items() if annotations]
    if tier_name is not None and tier_name not in tiers:
        raise FileError(path, f"has no tier '{tier_name}' (it has: {', '.join(tiers)})")
    if tier_name is None and len(labelled_tiers) > 1:
        names = " or ".join(f"'{name}'" for name in labelled_tiers)
        raise FileError(path, f"the labels could be in {names}; choose with --label-column")
    return tiers.get(tier_name or next(iter(labelled_tiers), ""), [])


def format_lines(calls: Sequence[Result], duration_seconds: float) -> Iterator[str]:
    """Yield the lines of a TextGrid in the long format. Overlapping calls get separate tiers."""
    grid_end_s = max([duration_seconds, *(call.interval[1] for call in calls)])
    tiers = _assign_tiers(calls)
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0")
    yield from (f"xmax = {grid_end_s}", "tiers? <exists>", f"size = {len(tiers)}", "item []:")
    for tier_number, tier in enumerate(tiers, 1):
        final_gap = tier[-1][1], grid_end_s, ""
        intervals = [interval for interval in (*tier, final_gap) if interval[0] < interval[1]]
        name = "calls" if tier_number == 1 else f"calls {tier_number}"
        yield f"    item [{tier_number}]:"
        yield '        class = "IntervalTier"'
        yield f'        name = "{name}"'
        yield "        xmin = 0"
        yield f"        xmax = {grid_end_s}"
        yield f"        intervals: size = {len(intervals)}"
        for interval_number, (start_s, end_s, label) in enumerate(intervals, 1):
            escaped_label = label.replace('"', '""')
            yield f"        intervals [{interval_number}]:"
            yield f"            xmin = {start_s}"
            yield f"            xmax = {end_s}"
            yield f'            text = "{escaped_label}"'


def _assign_tiers(calls: Sequence[Result]) -> list[list[LabelledInterval]]:
    """Put each call in the first tier where it fits, after an unlabelled interval for the gap."""
    tiers: list[list[LabelledInterval]] = [[(0, 0, "")]]
    for call in sorted(calls, key=lambda call: call.interval):
        start_s, end_s = call.interval
        if all(tier[-1][1] > start_s for tier in tiers):
            tiers.append([(0, 0, "")])
        free_tier = next(tier for tier in tiers if tier[-1][1] <= start_s)
        free_tier += [(free_tier[-1][1], start_s, ""), (start_s, end_s, call.label)]
    return tiers


def _parse_tiers(path: str) -> list[tuple[str, list[Annotation]]]:
    """Return the normalised name and the labelled intervals or points of each tier."""
    matches = (match for match in TOKEN_PATTERN.finditer(read_text(path)[0]) if match.lastindex)
    tokens = (match[match.lastindex or 0].replace('""', '"') for match in matches)
    tiers = []
    try:
        _, object_class, _, _, tier_count = (next(tokens, "") for _ in range(5))
        if object_class != "TextGrid":
            raise ValueError("its header does not have the object class TextGrid")
        for _ in range(int(tier_count or 0)):
            tier_class, name, _, _, interval_count = (next(tokens, "") for _ in range(5))
            annotations = []
            for number in range(1, int(interval_count) + 1):
                start_s = float(next(tokens))
                end_s = float(next(tokens)) if tier_class == "IntervalTier" else start_s
                if not 0 <= start_s <= end_s:
                    raise ValueError(f"interval {number} runs from {start_s:g} to {end_s:g} s")
                if label := next(tokens).strip():
                    origin = f"{path}, {name} {number}"
                    annotations.append(Annotation("", None, start_s, end_s, label, origin))
            tiers.append((normalise_column_name(name), annotations))
    except (ValueError, StopIteration) as error:
        reason = str(error) or "the file ends early"
        raise FileError(path, f"is not a complete TextGrid in text format: {reason}") from None
    return tiers
