"""What every method owes the driver, and what tells the methods apart."""

import functools

import chex
import numpy as np
import pytest
import toy

from drsjax import metrics
from drsjax.methods import METHODS, learner


def traced_once(method):
    once, once_a_split = chex.assert_max_traces(n=1), chex.assert_max_traces(n=2)
    return method._replace(
        begin_task=once(lambda *args: method.begin_task(*args)),
        step=once(lambda *args: method.step(*args)),
        end_task=once(lambda *args: method.end_task(*args)),
        predict=once_a_split(lambda *args: method.predict(*args)),
    )


@functools.cache
def trained(name, **settings):
    chex.clear_trace_counter()
    return toy.run(toy.driver(name, wrap=traced_once, **settings))


@pytest.mark.parametrize("name", METHODS)
def test_learns_with_one_trace_and_a_state_of_fixed_shape(name):
    history, accuracy = trained(name)
    learned = accuracy[0, -1] if name == "joint" else accuracy[0].diagonal()
    assert learned.mean() >= 0.9
    chex.assert_trees_all_equal_shapes_and_dtypes(history[0], *history)
    chex.assert_tree_all_finite(history)
    for task, state in enumerate(history):
        head = np.s_[0, task]
        chex.assert_trees_all_equal(toy.seed(state.heads, head), toy.seed(history[-1].heads, head))


@pytest.mark.parametrize("name", ["kl_summed", "renyi_summed", "kfac_summed"])
def test_a_summed_penalty_acts_and_at_zero_is_finetuning(name):
    plain, on, off = (
        history[-1].params["encoder"]["mean"]["kernel"]
        for history, _ in (
            trained("finetune"),
            trained(name),
            trained(name, stability=0.0),
        )
    )
    np.testing.assert_allclose(off, plain, atol=1e-4)
    assert np.abs(on - plain).max() > 1e-2


def test_kl_is_renyi_at_one():
    chex.assert_trees_all_equal(trained("kl_summed")[0], trained("renyi_summed", alpha=1.0)[0])


def test_single_keeps_separate_networks_and_cannot_forget():
    history, accuracy = trained("single")
    networks = history[-1].memory
    for task, state in enumerate(history):
        network = toy.seed(learner.shared(state.params), 0)
        chex.assert_trees_all_equal(toy.seed(networks, np.s_[0, task]), network)
    kernels = networks["encoder"]["mean"]["kernel"][0].reshape(3, -1)
    assert abs(np.corrcoef(kernels)[0, 1]) < 0.2
    assert metrics.bwt(accuracy) == 0


def test_joint_measures_only_the_last_row():
    accuracy = trained("joint")[1][0]
    assert np.isnan(accuracy[:-1]).all()
    assert not np.isnan(accuracy[-1]).any()
