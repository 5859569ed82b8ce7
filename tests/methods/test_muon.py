from unittest.mock import Mock

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from drsjax import api, batch
from drsjax.methods import base
from drsjax.methods.drs import fisher
from drsjax.methods.parts import muon
from drsjax.settings import TrainSettings

CONTEXT = base.Context(None, 1, 0.01, TrainSettings())


@pytest.mark.parametrize("shape", [(40, 7), (7, 40), (12, 12), (30, 1)])
def test_polar_keeps_the_singular_vectors_and_levels_the_values(shape, rng):
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    values = np.geomspace(1, 1 / 100, len(vt)) * 10 ** rng.uniform(-6, 3)
    seen = u.T @ np.asarray(muon.polar(jnp.asarray(u * values @ vt, jnp.float32))) @ vt.T
    np.testing.assert_allclose(seen, np.diag(np.diag(seen)), atol=5e-3)
    assert 0.65 < np.diag(seen).min() <= np.diag(seen).max() < 1.25


def test_polar_is_safe_without_full_rank(rng):
    assert not muon.polar(jnp.zeros((5, 3))).any()
    rank_one = jnp.asarray(np.outer(rng.normal(size=300), rng.normal(size=64)), jnp.float32)
    values = np.linalg.svd(muon.polar(rank_one), compute_uv=False)
    assert 0.65 < values[0] < 1.25
    assert values[1] < 0.01


@pytest.mark.parametrize("size", [1e-13, 1e-20, 1e-25, 1e-35])
def test_polar_leaves_a_vanishing_gradient_small(size, rng):
    assert np.abs(muon.polar(jnp.asarray(size * rng.normal(size=(6, 4)), jnp.float32))).max() < 1e-3


@pytest.mark.slow
def test_our_muon_is_optaxs_on_hidden_kernels_and_adam_elsewhere_and_ignores_padding(rng):
    def draw():
        def layer(*shape):
            return {"kernel": rng.normal(size=shape), "bias": rng.normal(size=shape[-1])}

        tree = {
            "encoder": {"Conv_0": layer(3, 3, 2, 5)},
            "decoder": {"Dense_0": layer(5, 9), "output": layer(9, 4)},
            "head": layer(4, 3),
        }
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), tree)

    params, layout = draw(), optax.contrib.MuonDimensionNumbers
    layouts = jax.tree.map(lambda _: None, params)
    layouts["encoder"]["Conv_0"]["kernel"] = layout((0, 1, 2), 3)
    layouts["decoder"]["Dense_0"]["kernel"] = layout(0, 1)
    theirs = optax.contrib.muon(
        optax.linear_schedule(0.16, 0, 5),
        ns_steps=4,
        beta=0.0,
        weight_decay=0.1,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda _: layouts,
    )
    theirs = optax.chain(optax.trace(0.9, nesterov=True), theirs)  # Its own corrects the bias.
    adam = optax.adam(optax.linear_schedule(0.02, 0, 5))
    ours = muon.muon(CONTEXT, base.MethodSettings(2.0, "linear"))
    state, their_state, adam_state = (own.init(params) for own in (ours, theirs, adam))
    update, their_update = jax.jit(ours.update), jax.jit(theirs.update)
    for step in range(-2, 5):
        grads, now = draw(), batch.Batch(*[None] * 5, jnp.asarray(step / 5), None)
        updates, state = update(grads, state, params, batch=now)
        expected = optax.tree.zeros_like(grads)
        if step >= 0:
            expected, adam_state = adam.update(grads, adam_state)
            hidden, their_state = their_update(grads, their_state, params)
            for part, layer in (("encoder", "Conv_0"), ("decoder", "Dense_0")):
                expected[part][layer]["kernel"] = hidden[part][layer]["kernel"]
        chex.assert_trees_all_close(updates, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("decay_to", "task", "distance"), [("zero", 1, 3), ("anchor", 0, 3), ("anchor", 1, 1)]
)
def test_decay_leads_to_the_anchor_only_when_asked_and_after_a_task(decay_to, task, distance):
    anchor = {"encoder": {"Dense_0": {"kernel": jnp.full((2, 2), 2.0)}}}
    params = jax.tree.map(lambda w: w + 1, anchor) | {"head": {"bias": jnp.ones(2)}}
    settings = fisher.FisherSettings(schedule="constant", optimizer="muon", decay_to=decay_to)
    ours = fisher.optimizer(CONTEXT, settings)
    now = batch.Batch(*[None] * 5, jnp.zeros(()), None)
    extra = {"batch": now, "memory": Mock(anchor=anchor), "task": Mock(id=task)}
    still = optax.tree.zeros_like(params)
    updates, _ = ours.update(still, ours.init(params), params, **extra)
    np.testing.assert_allclose(updates["encoder"]["Dense_0"]["kernel"], -0.008 * distance, 1e-5)
    assert not updates["head"]["bias"].any()


@pytest.mark.slow
def test_a_projection_holds_under_muon_and_its_decay():
    passed = {own.check for own in api.check("sgp", {"sgp.optimizer": "muon"}) if own.passed}
    assert passed >= {
        "its invariant holds",
        "learns",
        "a resumed run is the same",
        "padding changes nothing",
    }
