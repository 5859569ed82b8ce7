"""Each feature's signal reaches the network, whatever its units, offset or first task."""

import numpy as np
import pytest
import toy

from drsjax import api, batch, data
from drsjax.data import scaling
from drsjax.settings import DataSettings

Y, TASK = np.arange(400) % 2, np.arange(400) // 200


def columns(rng):
    """Each task is told by the column of its number."""
    x = rng.normal(size=(400, 4))
    x[np.arange(400), TASK] += 8 * Y
    return x


def network_inputs(x):
    """Each task's training examples as the network gets them, with their labels."""
    dataset = data.from_arrays(x=x, y=Y, task=TASK)
    dealt = data.deal(dataset, DataSettings(tasks="given", num_tasks=2), 0)
    (examples,), (statistics,) = scaling.for_device([dataset.x_train], [dealt.scaling])
    scaled = np.asarray(batch.scale(examples, statistics))[:, 0, 0]
    return [(scaled[indices], dataset.y_train[indices]) for indices in dealt.train]


@pytest.mark.parametrize("blank", [0, -999.9])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 293), (1, 1.7e9)])
def test_a_column_that_is_constant_at_first_takes_its_own_scale(blank, unit, offset, rng):
    x = columns(rng) * [1e4, unit, 1e4, 1e4] + [0, offset, 0, 0]
    x[TASK == 0, 1] = blank
    (first, _), (second, y) = network_inputs(x)
    assert not first[:, 1].any()
    assert 0.8 < second[y == 1, 1].mean() - second[y == 0, 1].mean() < 2


@pytest.mark.parametrize("offset", [1e6, 1.7e9, -1e12])
def test_an_offset_changes_nothing(offset, rng):
    x = columns(rng)
    for (plain, _), (shifted, _) in zip(*map(network_inputs, (x, x + offset)), strict=True):
        np.testing.assert_allclose(shifted, plain, atol=0.01)


def test_large_whole_numbers_keep_their_last_digits(rng):
    x = np.rint(4 * columns(rng)).astype(int)
    plain, shifted = (network_inputs(values)[0][0] for values in (x, x + 1_700_000_000))
    np.testing.assert_allclose(shifted, plain, atol=1e-4)


def test_a_column_that_only_a_sample_finds_constant():
    x = np.zeros((100, 1, 1, 1), np.float32)
    x[-1] = 50
    statistics = scaling.completed(scaling.of_sample(x[:10]), x, [np.arange(100)])
    assert statistics.ravel().tolist() == pytest.approx([0, 5, 0])


@pytest.mark.slow
def test_both_hold_through_extend_and_predict(rng, tmp_path):
    x = columns(rng) * [1, 1e-3, 1e4, 1] + [1.7e9, 1.7e9, 0, 0]
    x[TASK == 0, 1] = 0
    first, second = ({"x": x[task == TASK], "y": Y[:200] + 2 * task} for task in (0, 1))
    settings = toy.settings(seeds=0, data__num_tasks=1, model__encoder="mlp_2x400")
    api.run("custom", settings | {"drs_kfac.stability": 1}, arrays=first, workdir=tmp_path / "a")
    api.extend(tmp_path / "a", second, workdir=tmp_path / "b")
    for folder, task, arrays in (("a", 1, first), ("b", 2, second)):
        labels = api.load(tmp_path / folder).predict(arrays["x"], task).labels
        assert np.mean(arrays["y"].astype(str) == labels) > 0.95
