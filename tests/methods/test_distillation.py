"""`distillation`, in the f of `drs_kfac` and `kfac_summed`."""

import dataclasses

import jax
import numpy as np
import pytest
import toy
from scipy import special, stats

from drsjax import batch, data
from drsjax._trees import take
from drsjax.engine import problems
from drsjax.methods import base
from drsjax.methods.drs import drs_kfac, fisher
from drsjax.settings import DataSettings, RunSettings

SETTINGS = drs_kfac.Settings(distillation=3.0, temperature=4.0, stability=0.0)


@pytest.mark.parametrize("scenario", ["task", "class"])
@pytest.mark.slow
def test_is_the_mean_divergence_of_what_earlier_tasks_learned(scenario, rng):
    """After two tasks of three, on heads whose third output only some tasks have."""
    dataset = data.from_arrays(**toy.arrays((40,) * 7))
    dealing = DataSettings(num_tasks=3, scenario=scenario)
    network = dataclasses.replace(toy.MODEL, dropout=0.3)
    problem = problems.build(dataset, dealing, network, toy.TRAIN, [0])
    driver, model = problem.driver("drs_kfac", SETTINGS, RunSettings()), problem.context.model
    state = toy.seed(toy.run(driver, 2)[0][-1], 0)
    picks, table = take(driver.schedule.block(0, 2, 1).picks, 0), driver.schedule.slot(0, 2).table
    picks = picks._replace(indices=problem.streams[0].train[2][picks.indices])
    some = jax.jit(batch.gather)(batch.Examples(*dataset[:2]), table, picks, jax.random.key(0))

    @jax.jit
    def measure(params):
        loss, fit = fisher.task_loss(model, SETTINGS, state), base.task_loss(model)
        return loss(params, some) - fit(params, some), model.apply(params, some.images, some.key)

    moved = jax.tree.map(lambda w: np.float32(w + 0.05 * rng.normal(size=w.shape)), state.params)
    (at_anchor, old), (away, new) = measure(state.params), measure(moved)
    outputs = problem.streams[0].outputs[:2]
    if scenario == "class":
        pairs = [[own.hidden[:, np.concatenate(outputs)] for own in (old, new)]]
    else:
        heads = [(toy.seed(state.heads, task), own) for task, own in enumerate(outputs)]
        pairs = [
            [(own.hidden @ head["kernel"] + head["bias"][None])[:, used] for own in (old, new)]
            for head, used in heads
        ]
    answers = ([special.softmax(np.float64(z) / 4, axis=1) for z in pair] for pair in pairs)
    expected = 3 * 4**2 * np.mean([stats.entropy(p, q, axis=1) for p, q in answers])
    assert at_anchor == pytest.approx(0, abs=1e-6)
    assert expected > 0.01
    assert away == pytest.approx(expected, rel=1e-2)
