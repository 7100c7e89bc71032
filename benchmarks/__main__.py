"""Run the benchmark sections that the command line names, and print their results."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    annotation,
    call_rates,
    detection,
    scaling,
    speed,
    training_cost,
    uar_intervals,
)
from benchmarks.workspace import SHARED_DATA_DIRECTORY, BenchmarkWorkspace

# A section takes a `BenchmarkWorkspace` and yields lines of results.
QUICK_SECTIONS = {
    "score": speed.measure_score_speed,
    "detect": speed.measure_detect_speed,
    "memory": speed.measure_inference_memory,
    "paths": speed.measure_code_path_speeds,
    "review": speed.measure_review_startup,
    "search": annotation.measure_search_speed,
    "timeline": annotation.measure_timeline_latency,
    "svm-search": training_cost.measure_svm_search_speed,
}
SLOW_SECTIONS = {
    "intervals": uar_intervals.measure_uar_interval_coverage,
    "rate-intervals": call_rates.measure_rate_interval_coverage,
    "summarise": call_rates.measure_summarise_speed,
    "scaling": scaling.measure_time_scaling,
    "study": training_cost.measure_parallel_study_speedup,
    "set-b": training_cost.measure_large_study_cost,
    "paper-methods": accuracy.measure_paper_methods,
    "champion": accuracy.measure_champion_accuracy,
    "birdnet": accuracy.compare_with_birdnet,
    "search-accuracy": annotation.measure_search_accuracy,
    "annotation-loop": annotation.simulate_annotation_loop,
    "focal": accuracy.measure_focal_accuracy,
    "ood": accuracy.measure_ood_rejection,
    "detector": detection.measure_detector_accuracy,
    "few-labels": detection.measure_few_shot_accuracy,
    "overlaps": detection.measure_overlap_recall,
    "nips4b": detection.measure_nips4b_accuracy,
    "first-pass": detection.measure_first_pass_recall,
    "many-hours": detection.measure_detector_training_memory,
}
SECTIONS_NEEDING_SHARED_DATA = {
    "svm-search",
    "search-accuracy",
    "annotation-loop",
    "study",
    "paper-methods",
    "champion",
    "birdnet",
    "ood",
    "detector",
    "few-labels",
    "overlaps",
    "first-pass",
}


def main() -> None:
    """Parse the arguments and run each section."""
    sections = QUICK_SECTIONS | SLOW_SECTIONS
    parser = argparse.ArgumentParser("make bench ARGS=")
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(sections)}; default: the quick sections"
    )
    parser.add_argument("--work", type=Path, help="a directory that caches inputs and models")
    parser.add_argument(
        "--real", type=Path, help="the output directory of ../shared/data/build_real.py"
    )
    arguments = parser.parse_args()
    if unknown_sections := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown_sections)}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = BenchmarkWorkspace(arguments.work or Path(temporary_directory), arguments.real)
        for name in arguments.sections or QUICK_SECTIONS:
            print(f"\n## {name}", flush=True)
            if name in SECTIONS_NEEDING_SHARED_DATA and not SHARED_DATA_DIRECTORY.is_dir():
                print(f"skipped: needs {SHARED_DATA_DIRECTORY}")
                continue
            for line in sections[name](workspace):
                print(line, flush=True)


if __name__ == "__main__":
    main()
