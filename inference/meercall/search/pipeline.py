"""The search pipeline: template matching, then refinement, reranking and deduplication of hits."""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from meercall.bundle.directory import Bundle
from meercall.dsp.spectrogram import SpectrogramConfig
from meercall.intervals import Interval, compute_iou
from meercall.jobs.inputs import Segment
from meercall.jobs.runner import run_job
from meercall.jobs.workers import WorkerPool
from meercall.results.embeddings import get_embedding, stack_embeddings
from meercall.results.types import Result, SearchHit
from meercall.scoring.classifier import load_classifier
from meercall.scoring.scorer import Scorer
from meercall.search.examples import SearchQuery
from meercall.search.matching import TemplateMatcher, TemplateSet
from meercall.search.patches import normalise_patch
from meercall.search.ranking import rerank_hits
from meercall.search.refinement import PATCH_COLUMN_COUNT, HitRefiner

RERANKED_HIT_COUNT = 400  # for each query
CANDIDATES_PER_HIT = 2  # more than 1, because some candidates are duplicates
DUPLICATE_IOU_THRESHOLD = 0.3


@dataclass(frozen=True)
class SearchPipeline:
    """One search. Run `matcher` over the recordings, and pass its hits to `select_best_hits`.

    Attributes:
        max_hit_count: The maximum number of hits to return, over all queries.
        bundle: A model whose embeddings are used in reranking, in addition to the patches.
    """

    config: SpectrogramConfig
    queries: list[SearchQuery]
    max_hit_count: int
    bundle: Bundle | None
    workers: WorkerPool

    @cached_property
    def matcher(self) -> TemplateMatcher:
        if self.bundle:
            load_classifier(self.bundle)  # an invalid bundle raises before the first pass
        template_sets = [TemplateSet.from_query(query, self.config) for query in self.queries]
        max_candidate_count = max(RERANKED_HIT_COUNT, CANDIDATES_PER_HIT * self.max_hit_count)
        return TemplateMatcher(self.config, template_sets, max_candidate_count)

    def select_best_hits(self, candidates: Iterable[SearchHit]) -> list[SearchHit]:
        """Refine, rerank and deduplicate the best `candidates` of the first pass.

        Returns:
            At most `max_hit_count` hits in descending order of similarity, followed by an error
            result for each candidate that could not be read again.
        """
        by_label: dict[str, list[SearchHit]] = defaultdict(list)
        for candidate in candidates:
            label = candidate.label
            by_label[label].append(candidate)
            if len(by_label[label]) > 2 * self.matcher.max_candidate_count:  # bounds the memory
                by_label[label] = self._select_top_candidates(by_label[label])
        hits: list[SearchHit] = []
        for query in self.queries:
            hits += self._rank_candidates(query, self._select_top_candidates(by_label[query.label]))
        errors = [hit for hit in hits if hit.status == "error"]
        hits = [hit for hit in hits if hit.status != "error"]
        hits.sort(key=_get_similarity, reverse=True)
        return [*list(_deduplicate_hits(hits))[: self.max_hit_count], *errors]

    def _select_top_candidates(self, candidates: list[SearchHit]) -> list[SearchHit]:
        return heapq.nlargest(self.matcher.max_candidate_count, candidates, _get_similarity)

    def _rank_candidates(
        self, query: SearchQuery, candidates: list[SearchHit]
    ) -> Iterator[SearchHit]:
        """Refine `candidates`, which are sorted by score, and rerank the best of them.

        The hit at each new rank receives the first pass's score at that rank, so that `similarity`
        keeps the scale of a correlation.
        """
        top_candidates = candidates[:RERANKED_HIT_COUNT]
        top_hits = self._refine_hits(query, top_candidates, has_patches=True)
        hit_patches = [get_embedding(hit) for hit in top_hits]
        if top_hits and all(hit_patches):
            example_patches = [
                normalise_patch(example.compute_patch(PATCH_COLUMN_COUNT), query.band_weights)
                for example in query.examples
            ]
            embeddings = np.array([*hit_patches, *(patch.ravel() for patch in example_patches)])
            if self.bundle:
                model_embeddings = self._compute_model_embeddings(self.bundle, top_hits, query)
                embeddings = np.hstack([embeddings, model_embeddings])
            order = rerank_hits(
                hit_embeddings=embeddings[: len(top_hits)],
                query_embeddings=embeddings[len(top_hits) :],
                correlation_scores=np.array(list(map(_get_similarity, top_candidates))),
            )
            top_hits = [top_hits[index] for index in order]
        remaining_hits = self._refine_hits(
            query, candidates[RERANKED_HIT_COUNT:], has_patches=False
        )
        model_name = self.bundle.name if self.bundle else ""
        for hit, candidate in zip(top_hits + remaining_hits, candidates, strict=True):
            fields: dict[str, Any] = {**vars(hit), "label": query.label, "model": model_name}
            fields.pop("embedding", None)
            yield SearchHit(**fields, similarity=candidate.similarity)

    def _refine_hits(
        self, query: SearchQuery, hits: list[SearchHit], *, has_patches: bool
    ) -> list[Result]:
        """Run the second pass, and return one result for each of `hits`, in the same order."""
        refiner = HitRefiner(
            config=self.config,
            band_log_snr=query.band_log_snr,
            band_weights=query.band_weights,
            margin_seconds=self.matcher.margin_seconds,
            block_seconds=self.matcher.block_seconds,
            has_patches=has_patches,
        )
        sorted_hits = sorted(hits, key=lambda hit: (hit.file, hit.channel, hit.start_s))
        segments = map(Segment.from_span, sorted_hits)
        results_by_segment = dict(run_job(refiner, segments, self.workers))
        return [results_by_segment[Segment.from_span(hit)][0] for hit in hits]

    def _compute_model_embeddings(
        self, bundle: Bundle, hits: Sequence[Result], query: SearchQuery
    ) -> np.ndarray:
        """Return the classifier's embeddings of `hits`, followed by those of the examples.

        They are standardised and scaled to a norm of about 1, like the patches. The row of a clip
        that has no embedding is zero.
        """
        spans = [*hits, *(example.call for example in query.examples)]
        scorer = Scorer(bundle, has_embeddings=True)
        job_results = run_job(scorer, map(Segment.from_span, spans), self.workers)
        embedding_size = load_classifier(bundle).embedding_size
        embeddings = np.ma.masked_invalid(
            stack_embeddings((result for _, (result,) in job_results), embedding_size)
        )
        z_scores = (embeddings - embeddings.mean(axis=0)) / (embeddings.std(axis=0) + 1e-9)
        return z_scores.filled(0) / embedding_size**0.5


def _get_similarity(hit: SearchHit) -> float:
    return hit.similarity or 0.0


def _deduplicate_hits(hits: Iterable[SearchHit]) -> Iterator[SearchHit]:
    """Apply non-maximum suppression within each file, to `hits` in descending order of score.

    One sound can match on several channels, or for several labels.
    """
    intervals_by_file: dict[str, list[Interval]] = defaultdict(list)
    for hit in hits:
        intervals = intervals_by_file[hit.file]
        index = bisect.bisect(intervals, hit.interval)
        neighbours = intervals[max(index - 1, 0) : index + 1]
        ious = (compute_iou(hit.interval, neighbour) for neighbour in neighbours)
        if all(iou < DUPLICATE_IOU_THRESHOLD for iou in ious):
            intervals.insert(index, hit.interval)
            yield hit
