"""Archive what this release stores, so that later releases can test that it opens.

Run `python tests/stored/make.py` once for each new format version, and never replace an archive.
All its audio is generated.
"""

import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from helpers import run_cli, write_recordings
from meercall.bundle.manifest import FORMAT_VERSION
from meercall.curation.edits import ReviewEdit
from meercall.curation.options import ReviewOptions
from meercall.curation.session import ReviewSession

with tempfile.TemporaryDirectory() as temporary_directory:
    project = Path(temporary_directory, "project")
    write_recordings(project / "train", recording_count=2, seed=0)
    write_recordings(project / "audio", recording_count=1, seed=1, duration_seconds=5)
    for models, options in (("clips-only", ["--no-detector"]), ("models", [])):
        features = "melnet" if models == "models" else "cnn"
        options += ["--features", features, "--folds", 2, "--effort", 0.15, "--models", models]
        run_cli("train", "train", *options, cwd=project)
        for command, source in (("score", "audio/labels.csv"), ("detect", "audio/rec0.wav")):
            out = f"{command}-{models}.csv"
            run_cli(command, source, "--model", f"{models}/champion", "--out", out, cwd=project)
    review = ReviewSession(
        ReviewOptions([str(project / "detect-models.csv")], project / "corrections.csv")
    )
    first, second, *_ = review.select_item_ids({"order": "table"})
    review.apply_edit(ReviewEdit("label", [first], label="=é"))
    review.apply_edit(ReviewEdit("reject", [second]))

    with closing(sqlite3.connect(project / "mlruns/mlflow.db", isolation_level=None)) as database:
        for table in ("tags", "logged_model_tags"):  # these describe the computer, not the project
            column = "key" if table == "tags" else "tag_key"
            database.execute(f"DELETE FROM {table} WHERE {column} LIKE 'mlflow.source.%'")
        database.execute("VACUUM")
    shutil.rmtree(project / "train")

    def filter_member(member):
        name = Path(member.name).name
        member.uname = member.gname = ""
        return None if name.startswith((".", "__")) or name.endswith((".png", ".html")) else member

    with tarfile.open(
        Path(__file__).with_name(f"format-{FORMAT_VERSION}.tar.xz"), "x:xz"
    ) as archive:
        archive.add(project, "project", filter=filter_member)
