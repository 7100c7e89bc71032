from meercall.jobs.inputs import Segment
from meercall.jobs.journal import open_journal
from meercall.results.types import DetectionResult, EmbeddingResult, Result, SearchHit


def test_every_result_type_round_trips(tmp_path):
    segment = Segment("r.wav", 1, 0.0, 5.0)
    common_fields = (
        "r.wav",
        1,
        0.5,
        0.75,
        "a",
        0.9,
        "ok",
        "",
        "model",
        {"a": 0.9},
        {"focal": "yes"},
        "t",
    )
    expected = [
        Result(*common_fields),
        EmbeddingResult(*common_fields, embedding=[0.25, -1.0]),
        DetectionResult(*common_fields, call_score=0.8, peak_hz=900.0),
        SearchHit(*common_fields, snr_db=12.0, similarity=0.6),
    ]
    with open_journal(tmp_path / "journal", "cache key") as journal:
        journal.store_results([(segment, "stamp", expected)])
    with open_journal(tmp_path / "journal", "cache key") as journal:
        assert journal.get_results(segment, "stamp") == expected
