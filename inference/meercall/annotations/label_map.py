"""Label maps, which merge classes, drop classes and interpret the conventions in labels.

A map is a table from phrases to targets. A target is a class name, a role (which sets the
annotation's kind) or a flag (which leaves the class unchanged).
"""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from meercall.annotations.types import Annotation, AnnotationKind
from meercall.errors import FileError
from meercall.storage.table_reader import read_table_with_columns

LABEL_MAP_PRESETS = {path.stem: path for path in (Path(__file__).parent / "presets").glob("*.csv")}
FOCAL_COLUMN = "focal"
# A call is focal by default. If a label has several flags, the last in this mapping applies.
FOCAL_VALUE_BY_FLAG = {"<flag>": "yes", "<nonfocal>": "no", "<whose>": ""}
# In order of precedence: `start ?` is still a marker, and `beep ?` may be a call.
KIND_BY_ROLE = {
    "<start>": AnnotationKind.START,
    "<stop>": AnnotationKind.STOP,
    "<skipon>": AnnotationKind.SKIP_ON,
    "<skipoff>": AnnotationKind.SKIP_OFF,
    "<unsure>": AnnotationKind.UNSURE,
    "<background>": AnnotationKind.BACKGROUND,
}
RESERVED_TARGETS = (*KIND_BY_ROLE, *FOCAL_VALUE_BY_FLAG)
# The labels that are recognised as span markers without a label map.
KIND_BY_MARKER_LABEL = {
    "start": AnnotationKind.START,
    "stop": AnnotationKind.STOP,
    "skipon": AnnotationKind.SKIP_ON,
    "skipoff": AnnotationKind.SKIP_OFF,
    "end": AnnotationKind.STOP,
}
NOISE_CLASSES = ("noise", "background", "silence")

type Tokens = tuple[str, ...]


def tokenise_label(label: str) -> Tokens:
    """Split `label` into case-folded words and single punctuation marks."""
    return tuple(re.findall(r"[^\W_]+|[^\w\s]", label.casefold()))


class LabelMap:
    """A mapping from phrases to targets, matched on whole tokens by greedy longest match.

    Attributes:
        interpret_label: A cached function from a label to its class, kind and skip reason.
        get_focal_value: A cached function from a label to its cell in `FOCAL_COLUMN`.
    """

    def __init__(self, target_by_phrase: dict[Tokens, str]) -> None:
        self._target_by_phrase = target_by_phrase
        self._used_phrases: set[Tokens] = set()
        self._max_phrase_length = max(map(len, target_by_phrase), default=0)
        self._flag_tokens = [
            phrase[0]
            for phrase, target in target_by_phrase.items()
            if target in FOCAL_VALUE_BY_FLAG and len(phrase) == 1
        ]
        self._has_nonfocal_flag = "<nonfocal>" in target_by_phrase.values()
        self.interpret_label = cache(self._parse_label)
        self.get_focal_value = cache(self._parse_focal_value)

    def apply(self, annotation: Annotation) -> Annotation:
        """Return a call with its mapped class, kind and focal value. Other kinds are unchanged."""
        if annotation.kind is not AnnotationKind.CALL:
            return annotation
        label, kind, skip_reason = self.interpret_label(annotation.label)
        if self._has_nonfocal_flag and FOCAL_COLUMN not in annotation.columns:
            columns = {**annotation.columns, FOCAL_COLUMN: self.get_focal_value(annotation.label)}
            annotation = replace(annotation, columns=columns)
        return replace(annotation, label=label, kind=kind, skip_reason=skip_reason)

    def list_unused_entries(self) -> list[str]:
        """Return the phrases that have matched no label so far."""
        return [
            " ".join(phrase)
            for phrase in self._target_by_phrase
            if phrase not in self._used_phrases
        ]

    def _parse_focal_value(self, label: str) -> str:
        targets = ["<flag>", *self._match_phrases(tokenise_label(label))[0]]
        return [value for flag, value in FOCAL_VALUE_BY_FLAG.items() if flag in targets][-1]

    def _parse_label(self, label: str) -> tuple[str, AnnotationKind, str]:
        targets, unmatched = self._match_phrases(tokenise_label(label))
        classes = {target for target in targets if target not in RESERVED_TARGETS}
        if role := next((role for role in KIND_BY_ROLE if role in targets), None):
            return label, KIND_BY_ROLE[role], f"mapped to {role}"
        if len(classes) > 1:
            return label, AnnotationKind.UNSURE, "names several classes"
        if "?" in unmatched:
            return label, AnnotationKind.UNSURE, "has a question mark"
        if classes and any(map(str.isalpha, "".join(unmatched))):  # as in `not cc`
            return label, AnnotationKind.UNSURE, "has a word that the label map does not explain"
        if classes:
            return classes.pop(), AnnotationKind.CALL, ""
        # The map does not name this class, so keep the label, without its flags.
        return " ".join(unmatched) if targets else label, AnnotationKind.CALL, ""

    def _match_phrases(self, tokens: Tokens) -> tuple[list[str], list[str]]:
        """Return the targets of the phrases in `tokens`, and the tokens that are in no phrase."""
        targets, unmatched, index = [], [], 0
        while index < len(tokens):
            phrases = (tokens[index : index + n] for n in range(self._max_phrase_length, 0, -1))
            # A flag may be attached to its word, as in `CCX`.
            stems = ((tokens[index].removesuffix(flag),) for flag in self._flag_tokens)
            matches = (key for key in (*phrases, *stems) if key in self._target_by_phrase)
            if phrase := next(matches, None):
                targets.append(self._target_by_phrase[phrase])
                self._used_phrases.add(phrase)
            else:
                unmatched.append(tokens[index])
            index += len(phrase) if phrase else 1
        return targets, unmatched


def read_label_map(name_or_path: str | None) -> LabelMap:
    """Read a preset, or a table with the columns `from` and `to`. None gives an empty map.

    An empty `to` cell means `<unsure>`.

    Raises:
        FileError: The table cannot be read, or has an unknown `<target>` or an empty `from` cell.
    """
    if name_or_path is None:
        return LabelMap({})
    path = str(LABEL_MAP_PRESETS.get(name_or_path, name_or_path))
    target_by_phrase = {}
    for row in read_table_with_columns(path, "from", "to"):
        target = row["to"] or "<unsure>"
        if target.startswith("<") and (target := target.casefold()) not in RESERVED_TARGETS:
            raise FileError(row.origin, f"{target} is not one of {', '.join(RESERVED_TARGETS)}")
        if not (phrase := tokenise_label(row["from"])):
            raise FileError(row.origin, "has no label in the column 'from'")
        target_by_phrase[phrase] = target
    return LabelMap(target_by_phrase)


def is_noise_class(label: str) -> bool:
    """Return whether `label` names a class of non-call sounds, by BirdNET's naming convention."""
    return label.casefold() in NOISE_CLASSES
