import numpy as np
import pytest

from drsjax.store import metrics

R = np.array([[0.8, np.nan, np.nan], [0.9, 0.7, np.nan], [0.5, 0.8, 0.65]])


def test_values_worked_by_hand():
    assert metrics.acc(R) == pytest.approx(0.65)
    assert metrics.bwt(R) == pytest.approx((-0.3 + 0.1) / 2)
    assert metrics.forgetting(R) == pytest.approx((0.4 - 0.1) / 2)
    assert metrics.fwt(R, np.diag([0.8, 0.6, 0.45])) == pytest.approx(0.1)


def test_acc_is_single_plus_transfer(rng):
    accuracy, single = rng.uniform(size=(2, 4, 7, 7))
    implied = single.diagonal(0, 1, 2).mean(1) + metrics.fwt(accuracy, single)
    np.testing.assert_allclose(metrics.acc(accuracy), implied + metrics.bwt(accuracy) * 6 / 7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("accuracy", [np.array([[0.5]]), np.array([[np.nan] * 2, [0.4, 0.6]])])
def test_one_task_and_joint_training_have_no_transfer(accuracy):
    assert metrics.acc(accuracy) == 0.5
    assert np.isnan([metrics.bwt(accuracy), metrics.forgetting(accuracy)]).all()
