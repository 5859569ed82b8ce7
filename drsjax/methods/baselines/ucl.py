"""`ucl`: uncertainty-regularised continual learning (Ahn et al. 2019).

A unit's incoming weights share one deviation sigma, which starts at sigma_0. A bar marks the last
task's value, d is a mean's change since then, and a weight's strength L is the larger of
sigma_0 / sigma_bar in its two units. It minimises E f + stability (A + B + C) / batch size:

    A = sum((L d)^2) / 2
    B = sigma_0^2 sum((mean_bar / sigma_bar)^2 |d|)
    C = beta sum_units(r - log r + sigma^2 - log sigma^2) / 2,    r = (sigma / sigma_bar)^2

`params["spread"]` holds log(sigma / sigma_0). Biases have no noise.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Scalar

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial, one_step
from drsjax.methods.learner import State
from drsjax.methods.parts import gaussian, units, updates
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Model, Params
from drsjax.settings import NON_NEGATIVE, POSITIVE, Rule, setting

_SHARE = Rule("in (0, 1)", lambda value: 0 < value < 1)


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    stability: float = base.stability(1.0, "The weight of A + B + C; its authors' is 1.")
    beta: float = setting(0.002, "The weight of C.", NON_NEGATIVE, traced=True)
    noise_share: float = setting(
        0.125, "rho, sigma_0's share of the initial variance.", _SHARE, traced=True
    )
    first_weight: float = setting(
        0.01, "alpha, the weight of A in the first task, which has no B.", NON_NEGATIVE, traced=True
    )
    spread_rate: float = setting(10.0, gaussian.SPREAD_RATE, POSITIVE, traced=True)


class Old(NamedTuple):
    mean: Params
    spread: ByLayer


def first_std(noise_share: float, kernel: Array) -> Scalar:
    """sigma_0, by a dense layer's fan-in or a convolution's fan-out."""
    fan = len(kernel) if kernel.ndim == 2 else math.prod(kernel.shape[:-2]) * kernel.shape[-1]
    return jnp.sqrt(2 * noise_share / fan)


def pulls(model: Model, old: Old) -> tuple[Params, Params]:
    """The weights of d^2 in 2A, and of |d| in B. Outside the layers they are 1 and 0."""
    strengths = jax.tree.map(lambda spread: jnp.exp(-spread), old.spread)
    inputs = units.feeding(model, old.mean, strengths, elsewhere=0.0)
    larger = {k: jnp.maximum(inputs[k][:, None], s[None]) ** 2 for k, s in strengths.items()}
    in_layers = units.filled(old.mean, jax.tree.map(jnp.ones_like, larger), 0)
    ratios = optax.tree.mul(units.multiplied(old.mean, strengths), in_layers)
    return units.filled(old.mean, larger, 1), optax.tree.mul(ratios, ratios)


def spread_cost(
    spread: Float[Array, " units"], old_spread: Float[Array, " units"], std: Scalar
) -> Scalar:
    """2C / beta for one layer, up to a constant. `std` is its sigma_0."""
    ratio, variance = jnp.exp(2 * (spread - old_spread)), std**2 * jnp.exp(2 * spread)
    return (ratio + variance - 4 * spread + 2 * old_spread).sum()


def build(context: Context, settings: Settings) -> Method:
    model, f = context.model, base.task_loss(context.model)
    descent = updates.chosen(context, settings)
    optimizer = updates.then(descent, lambda u, **_: updates.scaled(u, spread=settings.spread_rate))

    def with_spread(params: Params, _: PRNGKeyArray) -> Params:
        kernels = units.kernels(params, units.layers(model))
        means = optax.tree.scale(jnp.sqrt(1 - settings.noise_share), kernels)
        spread = {name: jnp.zeros(kernel.shape[-1]) for name, kernel in kernels.items()}
        return units.replaced(params, means) | {"spread": spread}

    def saved(params: Params) -> Old:
        return Old(learner.network(params), params["spread"])

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        old, later = state.memory, task.id > 0
        square, linear = pulls(model, old)
        square = optax.tree.scale(jnp.where(later, 1, settings.first_weight) / 2, square)
        kernels = units.kernels(old.mean, old.spread)
        stds = {name: first_std(settings.noise_share, kernel) for name, kernel in kernels.items()}

        def noisy(kernel: Array, noise: Array, spread: Array, std: Array) -> Array:
            return kernel + noise * jnp.broadcast_to(std * jnp.exp(spread), kernel.shape)

        def loss(params: Params, batch: Batch) -> Scalar:
            means, spread = units.kernels(params, stds), params["spread"]
            noise = optax.tree.random_like(jax.random.fold_in(batch.key, gaussian.NOISE), means)
            fit = f(units.replaced(params, jax.tree.map(noisy, means, noise, spread, stds)), batch)
            change = optax.tree.sub(learner.network(params), old.mean)
            # d sign(d) is |d| with a slope of 0 at 0.
            ab = jax.tree.map(
                lambda d, a, b: d * (a * d + later * b * jnp.sign(d)), change, square, linear
            )
            c = optax.tree.sum(jax.tree.map(spread_cost, spread, old.spread, stds))
            total = optax.tree.sum(ab) + settings.beta * c / 2
            return fit + settings.stability * total / len(batch.labels)

        return learner.descend(loss, optimizer, state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        return learner.keep_head(state, task)._replace(memory=saved(state.params))

    plain = learner.plain(context, optimizer, saved, with_spread)
    return plain._replace(step=step, end_task=end_task)


def holds_certain_units(trial: Trial) -> bool:
    """The same move from the last task's weights costs more, the smaller the deviations were."""
    state = trial.states[-1]

    def loss(mean: Params, shift: float) -> Scalar:
        old = Old(mean, jax.tree.map(lambda spread: spread + shift, state.memory.spread))
        return one_step(trial, state._replace(memory=old), trial.batch)[1].loss

    far, near = trial.states[1].memory.mean, state.memory.mean
    return bool(loss(far, -1) - loss(near, -1) > loss(far, 0) - loss(near, 0) > 0)


CONTRACT = Contract(holds_certain_units, off={"stability": 0.0, "noise_share": 1e-24})
