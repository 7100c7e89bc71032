import numpy as np
import pytest

from meercall_training.validation.leaderboard import LeaderboardRow, choose_winner

LABELS, GROUPS = np.arange(800) % 2, np.arange(800) // 100


def create_row(name, errors_by_group, extra="", cost=1, loss=0.4):
    is_wrong = np.arange(800) % 100 < np.array(errors_by_group)[GROUPS]
    metrics = {"validation_uar": 1 - is_wrong.mean(), "validation_log_loss": loss}
    return LeaderboardRow(
        name,
        metrics=metrics,
        validation_probabilities=np.eye(2)[LABELS ^ is_wrong],
        required_extra=extra,
        cost=cost,
    )


@pytest.mark.parametrize(
    ("base_errors", "expected"),
    [
        ([10] * 8, "base"),
        ([11] * 7 + [10], "base"),  # worse in almost every group, but only slightly
        ([50] + [10] * 7, "base"),  # much worse, but in only one group
        ([14, 16] * 4, "extra"),
    ],
)
def test_a_model_that_needs_an_extra_must_be_clearly_better(base_errors, expected):
    rows = [
        create_row("extra", [10] * 8, "opensmile"),
        create_row("base", base_errors),
        LeaderboardRow("x", "skipped"),
    ]
    assert choose_winner(rows, LABELS, GROUPS)[0].name == expected


@pytest.mark.parametrize(
    ("slow_errors", "blend_errors", "blend_loss", "expected"),
    [
        ([9] + [10] * 7, [10] * 8, 0.3, "blend"),  # the slow model's gain is not significant
        ([2] * 8, [10] * 8, 0.3, "slow"),
        ([12] * 8, [10] * 8, 0.395, "fast"),  # the blend's gain is not significant
    ],
)
def test_blend_replaces_a_model_that_is_not_clearly_better(
    slow_errors, blend_errors, blend_loss, expected
):
    rows = [
        create_row("slow", slow_errors, cost=100),
        create_row("blend", blend_errors, cost=31, loss=blend_loss),
        create_row("fast", [13] + [10] * 7),
    ]
    assert choose_winner(rows, LABELS, GROUPS)[0].name == expected


@pytest.mark.parametrize(("fast_errors", "expected"), [([0, 24] * 4, "blend"), ([12] * 8, "fast")])
def test_a_cheaper_model_replaces_the_blend_only_if_non_inferior(fast_errors, expected):
    rows = [create_row("blend", [13] * 8, cost=31), create_row("fast", fast_errors)]
    assert choose_winner(rows, LABELS, GROUPS)[0].name == expected


def test_reason_quotes_the_log_loss_by_which_the_blend_won():
    rows = [create_row("blend", [10] * 8, cost=31, loss=0.2), create_row("fast", [10] * 8)]
    winner, reason = choose_winner(rows, LABELS, GROUPS)
    assert winner.name == "blend"
    assert reason.startswith("blend was selected because it is clearly better than fast")
    assert "Log loss is 0.200 for blend and 0.400 for fast" in reason


def test_reason_names_the_extra_that_the_rejected_model_needs():
    rows = [create_row("compare", [10] * 8, "opensmile"), create_row("cnn", [10] * 8)]
    assert choose_winner(rows, LABELS, GROUPS)[1].startswith(
        "cnn was selected because compare needs an extra installation (opensmile) and is not "
        "clearly better."
    )
