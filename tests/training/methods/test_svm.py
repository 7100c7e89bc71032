import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from meercall.bundle.onnx_session import create_onnx_session
from meercall_training.configs.classifiers import SvmConfig
from meercall_training.configs.ood import OodConfig
from meercall_training.data.folds import assign_folds, get_fold_splits
from meercall_training.export.graphs import build_classifier_graph
from meercall_training.methods import svm
from meercall_training.methods.extractor_features import build_identity_graph
from meercall_training.methods.mahalanobis import fit_ood_model
from meercall_training.methods.svm import search as svm_search
from meercall_training.methods.svm.estimator import GridSearchSvm

CONFIG = SvmConfig()


def make_dataset(class_count, seed=0):
    """Return unstandardised features, labels and inner cross-validation splits."""
    features, labels = make_classification(
        120, 30, n_informative=8, n_classes=class_count, random_state=seed
    )
    return (
        (3 * features + 5).astype(np.float32),
        labels,
        get_fold_splits(assign_folds(labels, None, 3, seed)),
    )


@pytest.mark.parametrize(("class_count", "seed"), [(2, 0), (3, 1), (5, 2)])
def test_grid_search_selects_the_same_hyperparameters_as_scikit_learn(class_count, seed):
    features, labels, inner_splits = make_dataset(class_count, seed)
    z_scores = StandardScaler().fit_transform(features.astype(float))
    grid = {"C": CONFIG.c_values, "gamma": CONFIG.gamma_values, "kernel": CONFIG.kernels}
    reference = GridSearchCV(SVC(), grid, scoring="balanced_accuracy", cv=inner_splits)
    reference.fit(z_scores, labels)
    estimator = GridSearchSvm(CONFIG).fit(z_scores, labels, inner_splits)
    assert estimator.hyperparameters_._asdict() == reference.best_params_
    expected_scores = reference.cv_results_["mean_test_score"]
    assert np.isclose(list(estimator.grid_scores_.values()), expected_scores).mean() > 0.9


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("kernel", CONFIG.kernels)
def test_exported_graph_agrees_with_the_pipeline_and_with_libsvm(class_count, kernel):
    features, labels, inner_splits = make_dataset(class_count)
    scaler = StandardScaler().fit(features)
    hyperparameters = svm_search.SvmHyperparameters(10, 0.01, kernel)
    z_scores = scaler.transform(features)
    estimator = GridSearchSvm(CONFIG).fit_with_hyperparameters(
        z_scores, z_scores.astype(float) @ z_scores.T, labels, inner_splits, hyperparameters
    )
    model = svm.SvmModel(Pipeline([("scaler", scaler), ("svm", estimator)]))
    ood_model = fit_ood_model(features, labels, OodConfig())
    session = create_onnx_session(
        build_classifier_graph([build_identity_graph(), *model.export_graphs()], 1.5, ood_model)
    )

    test_features = make_dataset(class_count, seed=9)[0]
    outputs = [
        session.run(["probabilities", "distance"], {"features": row[None]}) for row in test_features
    ]
    probabilities, distances = (np.concatenate(arrays) for arrays in zip(*outputs, strict=True))
    logits = model.predict(test_features).logits
    np.testing.assert_allclose(probabilities, softmax(1.5 * logits, axis=1), atol=1e-4)
    np.testing.assert_allclose(distances, ood_model.compute_distances(test_features), rtol=1e-4)
    wins_all_pairs = logits.max(axis=1) > 1e-3
    reference = SVC(**hyperparameters._asdict()).fit(z_scores, labels)
    expected_labels = reference.predict(scaler.transform(test_features))
    assert wins_all_pairs.mean() > 0.7
    assert (probabilities.argmax(axis=1) == expected_labels)[wins_all_pairs].all()


def test_subsampling_reduces_only_the_largest_classes():
    labels = np.repeat([0, 1, 2], [40_000, 9_000, 100])
    rows = svm.subsample_rows(labels, CONFIG.max_training_rows, 0)
    assert np.bincount(labels[rows]).tolist() == [3450, 3450, 100]
    assert svm.compute_class_limit(labels[-6428:], CONFIG.max_training_rows) is None
