"""The commands whose output format-2-outputs.tar.xz holds, run in the project of format 2."""

COMMANDS = {
    "score": "score audio/labels.csv",
    "embed": "embed audio/labels.csv",
    "detect": "detect audio --unfamiliar --out calls.csv --counts counts.csv",
    "detect-edited": "detect audio --model edited --threshold al=0.9",
    "raven": "detect audio --format raven --out selections",
    "search": "search audio/labels.csv --in audio --top 5",
    "summarise": "summarise calls.csv --by label,recording --corrections corrections.csv",
    "evaluate": "evaluate audio/labels.csv --json --errors errors.csv",
    "inspect": "inspect audio/labels.csv --json",
}
