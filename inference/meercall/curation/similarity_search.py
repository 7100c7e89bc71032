"""Search by example in a review's recordings, limited so that it is fast enough to wait for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from meercall.bundle.directory import Bundle
from meercall.curation.items import ReviewItem
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.types import SearchHit
from meercall.search.examples import read_queries
from meercall.search.pipeline import SearchPipeline
from meercall.span import Call, Span

MAX_SIMILAR_CALL_COUNT = 48
# Limits on the audio that one search analyses.
MAX_SEARCH_BLOCK_COUNT = 2_000
MAX_SEARCH_SECONDS = 7_200


def find_similar_calls(
    examples: Sequence[Span], files: Sequence[str], bundle: Bundle | None
) -> tuple[list[ReviewItem], float]:
    """Search the audio nearest to the first example for calls that are similar to `examples`.

    Args:
        examples: The calls that form the query.
        files: The review's recordings, which include the first example's. They are searched in
            order of their distance from that file in this sequence.
        bundle: The bundle whose embeddings rerank the hits, if there is one.

    Returns:
        The hits, best first, and the duration of the analysed audio in seconds.
    """
    spectrogram_config, queries, _ = read_queries(
        Call(**vars(example.span)) for example in examples
    )
    example_file_index = files.index(examples[0].file)
    example_start_s = examples[0].interval[0]
    with WorkerPool() as workers:
        pipeline = SearchPipeline(
            spectrogram_config, queries, MAX_SIMILAR_CALL_COUNT, bundle, workers
        )

        def iter_blocks_nearest_first() -> Iterator[Segment]:
            for file_index in sorted(range(len(files)), key=lambda i: abs(i - example_file_index)):
                yield from sorted(
                    pipeline.matcher.split_recording(Segment(files[file_index])),
                    key=lambda block: abs(block.interval[0] - example_start_s),
                )

        blocks = []
        analysed_seconds = 0.0
        for block in iter_blocks_nearest_first():
            blocks.append(block)
            analysed_seconds += block.seconds
            if analysed_seconds >= MAX_SEARCH_SECONDS or len(blocks) >= MAX_SEARCH_BLOCK_COUNT:
                break
        hits = pipeline.select_best_hits(
            result
            for _, results in run_job(pipeline.matcher, blocks, workers)
            for result in results
            if isinstance(result, SearchHit)
        )
    items = [
        replace(ReviewItem.from_result(hit), status="similar", rank_score=hit.similarity)
        for hit in hits
        if hit.status == "ok"
    ]
    return items, analysed_seconds
