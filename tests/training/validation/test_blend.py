import numpy as np
from scipy.special import softmax

from meercall_training.configs.blend import BlendConfig
from meercall_training.validation.blend import blend_out_of_fold, fit_blend

CONFIG = BlendConfig()


def simulate_member_probabilities(signal_strengths, labels, rng):
    one_hot = np.eye(3)[labels]
    logits = [
        strength * (strength * one_hot + rng.normal(size=one_hot.shape))
        + 0.3 * rng.normal(size=one_hot.shape)
        for strength in signal_strengths
    ]
    return softmax(logits, axis=2)


def compute_accuracy(probabilities, labels):
    return np.mean(probabilities.argmax(axis=1) == labels)


def test_blend_gains_from_independent_members_and_drops_useless_or_costly_ones():
    rng, labels, costs = np.random.default_rng(0), np.arange(900) % 3, [1, 1, 1, 100]
    members = simulate_member_probabilities([1.5, 1.5, 0, 0.4], labels, rng)
    is_selected = fit_blend(members, labels, costs, CONFIG).weights > 0
    assert is_selected.tolist() == [True, True, False, False]
    blended = blend_out_of_fold(members, labels, costs, np.arange(900) // 180, CONFIG)
    assert compute_accuracy(blended, labels) > compute_accuracy(members[0], labels) + 0.08


def test_blend_of_random_members_scores_at_chance():
    rng, labels, folds = np.random.default_rng(0), np.arange(30) % 3, np.arange(30) // 10
    accuracies = []
    for _ in range(15):
        members = softmax(rng.normal(size=(6, 30, 3)), 2)
        blended = blend_out_of_fold(members, labels, [1] * 6, folds, CONFIG)
        accuracies.append(compute_accuracy(blended, labels))
    assert abs(np.mean(accuracies) - 1 / 3) < 0.05


def test_blended_probabilities_of_a_fold_do_not_depend_on_its_labels():
    rng, labels, folds = np.random.default_rng(0), np.arange(90) % 3, np.arange(90) // 30
    members = simulate_member_probabilities([1, 1, 1], labels, rng)
    corrupted_labels = np.where(folds == 0, (labels + 1) % 3, labels)
    before = blend_out_of_fold(members, labels, [1] * 3, folds, CONFIG)
    after = blend_out_of_fold(members, corrupted_labels, [1] * 3, folds, CONFIG)
    np.testing.assert_array_equal(before[:30], after[:30])
