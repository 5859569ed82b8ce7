"""Gaussian weights under a mask that each task infers, with a stick-breaking prior.

A weight is kept with probability sigmoid(logit pi + its own logit), where pi is a product of
sticks. A task first learns under relaxed masks, then fixes a binary one and trains on under that:

    E f + stability (KL of the weights + KL of the sticks + KL of the mask) / N

After the first task, only weights in some stored mask have a KL. The others are free.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.stats import logistic
from jaxtyping import PRNGKeyArray, Scalar, ScalarLike

from drsjax._trees import PyTree, by_name
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Images, Info, Logits, Method, SumOverTask, Task
from drsjax.methods.contract import Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import gaussian, masks, units, updates
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Params
from drsjax.settings import FRACTION, POSITIVE, setting

_STICKS, _MASK = 2, 3  # as `gaussian.NOISE`


@dataclass(frozen=True)
class StructureSettings(gaussian.GaussianSettings):
    mask_rate: float = setting(
        50.0, "Multiplies the rate for the masks' logits.", POSITIVE, traced=True, search=3
    )
    stick_rate: float = setting(
        1.0, "Multiplies the rate for the sticks' log parameters.", POSITIVE, traced=True
    )
    fixed_share: float = setting(
        0.4, "The share of a task that trains under its final mask.", FRACTION, traced=True
    )


class Process(NamedTuple):
    """What sets one such method apart.

    Attributes:
        layers: Those that are masked.
        start: `start(kernels)` gives the first parameters of the sticks, and their prior.
        log_pi: `log_pi(sticks, key)` gives a draw for each layer, by unit. With a key of None it
            gives that of the typical sticks.
        kl: `kl(sticks, prior)` is the sticks' KL.
        next_prior: `next_prior(sticks, prior)` follows a task.
        temperature: `temperature(share)`, by the share of the relaxed phase that is done.
        mask_weight: `mask_weight(kernel)` multiplies a layer's KL of the mask.
        draws_mask: Whether the final mask is a draw, and not the likeliest one.
    """

    layers: list[str]
    start: Callable[[ByLayer], tuple[PyTree, PyTree]]
    log_pi: Callable[[PyTree, PRNGKeyArray | None], ByLayer]
    kl: Callable[[PyTree, PyTree], Scalar]
    next_prior: Callable[[PyTree, PyTree], PyTree]
    temperature: Callable[[Scalar], ScalarLike]
    mask_weight: Callable[[Array], float]
    draws_mask: bool


class Priors(NamedTuple):
    """The next task's priors on the weights and the sticks, and the finished tasks' masks."""

    weights: gaussian.Gaussian
    sticks: PyTree
    masks: ByLayer


def log_odds(log_pi: Array, logits: Array) -> Array:
    """Of keeping each weight."""
    log_pi = jnp.minimum(log_pi, -1e-6)
    return logits + jnp.broadcast_to(log_pi - jnp.log(-jnp.expm1(log_pi)), logits.shape)


def mask_kl(logits: Array, noise: Array) -> Scalar:
    """log q - log p of a relaxed mask's pre-sigmoid value, drawn with this logistic noise.

    Both are logistic at one temperature, and q lies `logits` above p.
    """
    return (logistic.logpdf(noise) - logistic.logpdf(noise + logits)).sum()


def gated(params: Params, by_layer: ByLayer) -> Params:
    """Masks each kernel, and each bias by the largest entry of its unit's mask."""
    named = by_name(params)
    biases = {
        layer: named[f"{layer}.bias"]
        * jax.lax.stop_gradient(mask).reshape(-1, mask.shape[-1]).max(0)
        for layer, mask in by_layer.items()
        if f"{layer}.bias" in named
    }
    return units.replaced(masks.applied(params, by_layer), biases, "bias")


def build(context: Context, settings: StructureSettings, process: Process) -> Method:
    f, relaxed_share = base.task_loss(context.model), 1 - settings.fixed_share

    def rates(update: Params, batch: Batch, **_: object) -> Params:
        relaxed = batch.progress < relaxed_share
        structure = {"logits": settings.mask_rate, "sticks": settings.stick_rate}
        factors = {part: relaxed * factor for part, factor in structure.items()}
        return updates.scaled(update, spread=settings.spread_rate, **factors)

    def extend(params: Params, key: PRNGKeyArray) -> Params:
        logits = optax.tree.zeros_like(units.kernels(params, process.layers))
        sticks, _ = process.start(logits)
        return gaussian.with_spread(params, key) | {"logits": logits, "sticks": sticks}

    def first_priors(params: Params) -> Priors:
        stored = masks.empty(params["logits"], context.num_tasks)
        _, stick_prior = process.start(params["logits"])
        return Priors(gaussian.standard(params), stick_prior, stored)

    optimizer = updates.then(updates.chosen(context, settings), rates)
    plain = learner.plain(context, optimizer, first_priors, extend)

    def noise_of(params: Params, key: PRNGKeyArray) -> ByLayer:
        key = jax.random.fold_in(key, _MASK)
        return optax.tree.random_like(key, params["logits"], jax.random.logistic)

    def final_masks(params: Params, noise: ByLayer) -> ByLayer:
        odds = jax.tree.map(log_odds, process.log_pi(params["sticks"], None), params["logits"])
        return jax.tree.map(lambda o, n: o + n > 0 if process.draws_mask else o > 0, odds, noise)

    def begin_task(state: State, task: Task) -> State:
        params = state.params | {"logits": optax.tree.zeros_like(state.params["logits"])}
        return plain.begin_task(state._replace(params=params), task)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        ones = units.filled(state.params, {}, 1)
        held = gated(ones, masks.union(state.memory.masks, state.params))
        held = jax.tree.map(lambda used: jnp.maximum(used, task.id == 0), held)

        def loss(params: Params, batch: Batch) -> Scalar:
            relaxed = batch.progress < relaxed_share
            noise = noise_of(params, jax.lax.select(relaxed, batch.key, task.key))
            log_pi = process.log_pi(params["sticks"], jax.random.fold_in(batch.key, _STICKS))
            heat = process.temperature(jnp.clip(batch.progress / relaxed_share, 0, 1))

            def mask(log_pi: Array, logits: Array, noise: Array, final: Array) -> Array:
                soft = jax.nn.sigmoid((log_odds(log_pi, logits) + noise) / heat)
                return jnp.where(relaxed, soft, final)

            drawn = jax.tree.map(mask, log_pi, params["logits"], noise, final_masks(params, noise))
            q = gaussian.posterior(settings, params)
            fit = f(params | gated(gaussian.sample(q, batch.key), drawn), batch)
            by_layer = jax.tree.map(
                lambda r, n: process.mask_weight(r) * mask_kl(r, n), params["logits"], noise
            )
            structure = optax.tree.sum(by_layer) + process.kl(params["sticks"], state.memory.sticks)
            weights = optax.tree.vdot(held, gaussian.kl(q, state.memory.weights))
            return fit + settings.stability * (weights + relaxed * structure) / task.size

        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        params, old = state.params, state.memory
        stored = masks.put(old.masks, task.id, final_masks(params, noise_of(params, task.key)))
        sticks = process.next_prior(params["sticks"], old.sticks)
        memory = Priors(gaussian.posterior(settings, params), sticks, stored)
        return learner.keep_head(state, task)._replace(memory=memory)

    def predict(state: State, task_id: Array, images: Images) -> Logits:
        kept = masks.take(state.memory.masks, task_id, state.params)

        def logits(network: Params) -> Array:
            return plain.predict(state._replace(params=gated(network, kept)), task_id, images)

        return gaussian.predict(settings, state.params, logits)

    return Method(
        plain.init, begin_task, step, end_task, predict, needs_task_id=masks.NEEDS_TASK_ID
    )


def ignores_masked_weights(trial: Trial) -> bool:
    """Changing the weights outside a task's mask leaves its logits as they are."""
    state = trial.states[1]

    @jax.jit
    def scrambled(state: State) -> tuple[State, Array]:
        outside = jax.tree.map(lambda m: 1 - m, masks.take(state.memory.masks, 0, state.params))
        kernels = optax.tree.add(units.kernels(state.params, outside), outside)
        return state._replace(params=units.replaced(state.params, kernels)), optax.tree.sum(outside)

    changed, count = scrambled(state)
    return count > 0 and trial._replace(states=[state, state, changed]).drift() == 0
