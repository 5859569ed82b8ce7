"""The read-outs against scikit-learn and SciPy, on features that are given."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import discriminant_analysis, linear_model, metrics, neighbors

from drsjax._trees import num_bytes
from drsjax.readouts import fitting, measures, scorers, statistics
from drsjax.settings import ReadoutSettings

WIDTH = 12


def draw(rng, counts, width=WIDTH, spread=0.6):
    """Correlated Gaussians, whose means depend on nothing but the class."""
    fixed, labels = np.random.default_rng(7), np.arange(len(counts)).repeat(counts)
    mixing = fixed.normal(size=(width, width)) / width**0.5 + np.eye(width)
    means = spread * fixed.normal(size=(len(counts), width))
    return np.float32(5 + (means[labels] + rng.normal(size=(len(labels), width))) @ mixing), labels


def summed(x, y):
    return statistics.added(statistics.empty(y.max() + 1, x.shape[1]), x, y)


def test_a_pooled_gaussian_is_lda(rng):
    (x, y), (new, _) = draw(rng, [50] * 4), draw(rng, [9] * 4)
    lda = discriminant_analysis.LinearDiscriminantAnalysis("lsqr", shrinkage=0.2).fit(x, y)
    # It scales the covariance by 1 - 0.2, and divides the scatter by 200 where we do by 196.
    scores = scorers.gaussian(summed(x, y), 0.2 / 0.8).by_class(new) / 0.8 * 200 / 196
    np.testing.assert_allclose(special.softmax(scores, axis=1), lda.predict_proba(new), atol=1e-4)


def test_a_gaussian_by_class_is_its_density(rng):
    (x, y), (new, _) = draw(rng, [50_000] * 3), draw(rng, [9] * 3)
    x[y == 1] *= np.linspace(0.8, 1.2, WIDTH, dtype="f4")
    each = np.array([np.cov(x[y == label].T) for label in range(3)])
    pooled = each.mean(axis=0)
    covariances = 0.5 * each + 0.5 * pooled + 0.1 * np.trace(pooled) / WIDTH * np.eye(WIDTH)
    means = [x[y == label].mean(axis=0, dtype=float) for label in range(3)]
    densities = map(stats.multivariate_normal, means, covariances, strict=True)
    expected = np.transpose([density.logpdf(new) for density in densities])
    assert np.ptp(scorers.gaussian(summed(x, y), 0.1, 0.5).by_class(new) - expected) < 0.05


def test_the_nearest_mean_and_the_ridge_are_scikit_learns(rng):
    (x, y), (new, _) = draw(rng, [50] * 4), draw(rng, [30] * 4)
    answers = scorers.nearest_mean(summed(x, y)).by_class(new).argmax(axis=1)
    np.testing.assert_array_equal(answers, neighbors.NearestCentroid().fit(x, y).predict(new))
    x, new = (scorers.random_features(rows, 64) for rows in (x, new))
    ridge = linear_model.Ridge(0.1 * len(x) * x.var(axis=0).mean()).fit(x, np.eye(4)[y])
    scores = scorers.ridge(summed(x, y), 0.1).by_class(new)
    np.testing.assert_allclose(scores + 1 / 4, ridge.predict(new), atol=1e-4)


@pytest.mark.parametrize("kind", ["mean", "gaussian", "ridge"])
@pytest.mark.parametrize("seed", range(3))
def test_neither_order_nor_batching_changes_a_prediction(kind, seed):
    rng, outputs = np.random.default_rng(seed), np.arange(5)
    (x, y), (new, _) = draw(rng, [1, 5, 30, 80, 200]), draw(rng, [20] * 5)
    settings = ReadoutSettings(kind, shrinkage=0.1, class_share=0.5, random_features=32)

    def logits(batches):
        state = fitting.empty(settings, 5, 1, WIDTH)
        for batch in batches:
            state = fitting.added(state, x[batch, None], y[batch])
        readout = fitting.best(state, settings, kind, outputs)
        return readout.logits(readout.scores(new[:, None]))

    whole = logits([np.arange(len(y))])
    pieces = logits(np.split(rng.permutation(len(y)), np.sort(rng.integers(len(y), size=9))))
    np.testing.assert_allclose(pieces, whole, atol=1e-3)
    np.testing.assert_array_equal(pieces.argmax(axis=1), whole.argmax(axis=1))


def test_classes_of_5_examples_stand_beside_classes_of_500(rng):
    (x, y), (new, truth) = draw(rng, [5, 500] * 5, 200, 0.3), draw(rng, [100] * 10, 200, 0.3)
    answers = scorers.gaussian(summed(x, y), 0.1).by_class(new).argmax(axis=1)
    plain = discriminant_analysis.LinearDiscriminantAnalysis("lsqr", 0.1, np.full(10, 0.1))
    is_small = truth % 2 == 0
    assert (plain.fit(x, y).predict(new) == truth)[is_small].mean() < 0.3
    assert min((answers == truth)[part].mean() for part in (is_small, ~is_small)) > 0.55


def test_statistics_follow_an_affine_change_of_the_features(rng):
    (x, y), (other, _) = draw(rng, [60] * 3), draw(rng, [400, 400], spread=2)
    linear = np.float32(np.eye(WIDTH) + 0.3 * rng.normal(size=(WIDTH, WIDTH)))
    carried = statistics.carried(summed(x, y), other, other @ linear + 2, 1e-6)
    for ours, expected in zip(carried, summed(x @ linear + 2, y), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3 * np.abs(expected).max())


def test_held_out_examples_calibrate_and_set_the_limit_of_novelty(rng):
    settings, outputs = ReadoutSettings("gaussian"), np.arange(6)
    (x, y), (held, labels), (new, truth) = (draw(rng, [n] * 6, 60, 0.3) for n in (15, 150, 500))
    state = fitting.added(fitting.empty(settings, 6, 1, 60), x[:, None], y)

    def measured(state):
        readout = fitting.best(state, settings, "gaussian", outputs)
        scores = readout.scores(new[:, None])
        shares = special.softmax(readout.logits(scores), axis=1)
        error = measures.calibration_error(shares.max(axis=1), shares.argmax(axis=1) == truth)
        return error, np.mean(readout.novelty(new[:, None], scores) > 1)

    (before, _), (after, rejected) = (
        measured(each)
        for each in (state, fitting.tried(state, settings, outputs, held[:, None], labels))
    )
    assert after < 0.05 < 0.15 < before
    assert rejected == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize(
    ("num_classes", "place"),
    [(4, [1.5] * 4), (4, [60, 0, 0, 0]), (1, [0, 12, 0, 0])],
    ids=["among the classes", "far beyond one", "beside the only one"],
)
def test_an_unknown_class_is_rejected(num_classes, place, rng):
    """The first is hardly farther from a class than that class's own examples are."""
    settings, outputs = ReadoutSettings("gaussian"), np.arange(num_classes)
    labels, means = outputs.repeat(300), 6 * np.eye(4, 100)

    def around(centres):
        return (centres + rng.normal(size=centres.shape)).astype(np.float32)[:, None]

    state = fitting.empty(settings, num_classes, 1, 100)
    state = fitting.added(state, around(means[labels]), labels)
    state = fitting.tried(state, settings, outputs, around(means[labels]), labels)
    readout = fitting.best(state, settings, "gaussian", outputs)
    known, unknown = (
        np.mean(readout.novelty(views, readout.scores(views)) > 1)
        for views in (around(means[labels]), around(np.tile(place @ means / 6, (200, 1))))
    )
    assert known < 0.1 < 0.9 < unknown


def test_the_measures(rng):
    known, novel = rng.integers(9, size=40), rng.integers(3, 12, size=25)
    expected = metrics.roc_auc_score([0] * 40 + [1] * 25, np.r_[known, novel])
    assert measures.auroc(known, novel) == pytest.approx(expected)
    confidence, is_right = np.array([0.9, 0.9, 1.0, 0.3]), np.array([1, 0, 1, 1], bool)
    assert measures.calibration_error(confidence, is_right) == pytest.approx((0.8 + 0.7) / 4)


@pytest.mark.parametrize("width", [64, 183, 184, 768])
def test_the_state_at_1000_classes_keeps_its_bound(width):
    state = fitting.empty(ReadoutSettings("gaussian"), 1000, 1, width)
    assert num_bytes(state) < 4 * width * (width + 1000) + 2**27 + 2**15
    assert (state.statistics["plain"].by_class is None) == (width > 183)
