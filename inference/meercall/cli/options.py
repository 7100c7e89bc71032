"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from meercall import limits
from meercall.api.options import CoverageName
from meercall.errors import MeercallError

AudioPathsArgument = Annotated[
    list[str], Argument(help="Audio files, directories, or tables of segments.")
]
DataArgument = Annotated[
    list[str],
    Argument(help="Labelled data: a directory for each class, a table, or annotated recordings."),
]
ModelOption = Annotated[Path, Option(metavar="DIR", help="The bundle (trained model) to use.")]
OutOption = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Write the results to this file, so that an interrupted run can resume.",
    ),
]
ChannelOption = Annotated[
    int | None, Option(min=1, metavar="N", help="The channel to read. The first is 1.")
]
JobsOption = Annotated[
    int | None,
    Option(min=1, metavar="N", help="The number of processes. Default: one for each core."),
]
ClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the work on this Dask scheduler.")
]
ThresholdOption = Annotated[
    list[str] | None,
    Option(
        metavar="[CLASS=]X",
        help="The minimum confidence (0 to 1) for the status ok, "
        "for all classes or for one class. You can repeat this option.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelsOption = Annotated[Path, Option(metavar="DIR", help="The directory that holds the bundles.")]
StoreOption = Annotated[Path, Option(metavar="DIR", help="The directory of the MLflow store.")]
NameOption = Annotated[str, Option(help="The model's name in the MLflow registry.")]
PortOption = Annotated[
    int,
    Option(
        min=0,
        max=limits.MAX_PORT,
        metavar="N",
        help="The port on this computer. 0 chooses a free port.",
    ),
]

LabelColumnOption = Annotated[
    str | None, Option(metavar="COLUMN", help="The column or Praat tier that holds the labels.")
]
LabelMapOption = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="Rename or merge labels with a table that has the columns from and to, "
        "or with the preset 'meerkat'.",
    ),
]
IndividualOption = Annotated[
    str | None,
    Option(
        metavar="PATTERN",
        help="A regular expression that extracts the individual from each file name.",
    ),
]
LabelledOption = Annotated[
    CoverageName,
    Option(
        help="The part of each recording in which every call is labelled: from the first label to "
        "the last (span), all of it (whole), or only the labels themselves (partial)."
    ),
]
CaseSensitiveOption = Annotated[
    bool, Option("--case-sensitive", help="Treat labels such as a and A as different classes.")
]


def parse_thresholds(texts: list[str] | None) -> dict[str | None, float]:
    """Parse `--threshold` values into thresholds by class. The key None holds the default."""
    try:
        pairs = (text.rpartition("=") for text in texts or ())
        return {name.strip() or None: float(value.replace(",", ".")) for name, _, value in pairs}
    except ValueError:
        raise MeercallError(
            f"--threshold must be a number or CLASS=NUMBER, but got {texts}; "
            "repeat the option for each class"
        ) from None


class VariadicOptionCommand(TyperCommand):
    """A command that reads `--in a b`, a shell's expansion of `--in *.wav`, as `--in a --in b`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for word in args:
            follows_path = expanded[-2:-1] == ["--in"] or "".join(expanded[-1:]).startswith("--in=")
            expanded += ["--in", word] if follows_path and not word.startswith("-") else [word]
        return super().parse_args(ctx, expanded)
