"""Hsu et al.'s protocol on the shipped sample of Fashion-MNIST, against their Split MNIST table.

Other images move the cells that depend on how hard the classes are. The cells and orders that
follow from a scenario's design must hold on any.
"""

import jax
import pytest

from drsjax import data
from drsjax.settings import DataSettings
from experiments import hsu2018

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("registry")]


@pytest.fixture
def score(tmp_path):
    sample = data.load(DataSettings("fashion_mnist_sample"))
    arrays = {key: getattr(sample, key) for key in ("x_train", "y_train", "x_test", "y_test")}
    with jax.numpy_rank_promotion("allow"):
        yield lambda name, scenario: 100 * hsu2018.measure(name, scenario, 1, arrays, tmp_path)[0]


@pytest.mark.parametrize("name", ["finetune", "ewc"])
def test_by_class_a_method_without_examples_keeps_only_the_last_task(name, score):
    published, _ = hsu2018.PUBLISHED[name][2]
    assert score(name, "class") == pytest.approx(published, abs=2)


def test_by_class_replay_comes_near_joint_training(score):
    (replay, _), (joint, _) = (hsu2018.PUBLISHED[name][2] for name in ("replay", "joint"))
    assert score("replay", "class") > score("joint", "class") - (joint - replay) - 2 > 60


def test_by_task_si_forgets_less_than_fine_tuning(score):
    assert score("si", "task") > score("finetune", "task")
