import numpy as np

from drsjax.data import stream


def test_minibatches_are_reshuffled_epochs_wherever_they_start():
    batches = stream.minibatches(10, 0, 0, np.arange(5), 4)
    first, second = batches.reshape(2, 10)
    assert sorted(first) == sorted(second) == list(range(10))
    assert list(first) != list(second)
    np.testing.assert_array_equal(stream.minibatches(10, 0, 0, np.arange(2, 5), 4), batches[2:])
