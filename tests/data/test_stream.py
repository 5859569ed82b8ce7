import numpy as np
import pytest
import toy

from drsjax import data
from drsjax.data import stream


@pytest.mark.parametrize("seed", range(20))
def test_every_example_lands_in_one_split_of_its_classes_task(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 30, rng.integers(2, 12))
    dataset, num_tasks = data.from_arrays(**toy.arrays(counts)), rng.integers(1, len(counts) + 1)
    dealt = data.deal(dataset, num_tasks, rng.uniform(0, 0.99), seed)
    assert sorted(np.concatenate(dealt.train + dealt.validation)) == list(range(counts.sum()))
    assert sorted(np.concatenate(dealt.test)) == list(range(len(dataset.y_test)))
    assert np.ptp([len(classes) for classes in dealt.classes]) <= 1
    for classes, train, validation, test in zip(*dealt[1:], strict=True):
        assert set(dataset.y_train[train]) == set(dataset.y_test[test]) == set(classes)
        assert set(dataset.y_train[validation]) <= set(classes)


def test_the_deal_follows_the_seed_and_is_stratified():
    dataset = data.from_arrays(**toy.arrays())
    first, again, other = (data.deal(dataset, 3, 0.1, seed) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first.classes, other.classes)
    assert np.bincount(dataset.y_train[np.concatenate(first.validation)]).tolist() == [4] * 6


def test_minibatches_are_reshuffled_epochs_wherever_they_start():
    examples = np.arange(100, 110)
    batches = stream.minibatches(examples, 0, 0, np.arange(5), 4)
    first, second = batches.reshape(2, 10)
    assert sorted(first) == sorted(second) == list(examples)
    assert list(first) != list(second)
    np.testing.assert_array_equal(
        stream.minibatches(examples, 0, 0, np.arange(2, 5), 4), batches[2:]
    )
