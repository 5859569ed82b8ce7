"""`evcl`: elastic variational continual learning (Batra and Clark 2024).

It adds to `vcl`'s per-example objective, with F the sum of the tasks' diagonal Fishers:

    elasticity sum(F ((mean - old mean)^2 + (variance - old variance)^2)) / 2
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Scalar

from drsjax.methods import base, learner
from drsjax.methods.base import Context, Method, SumOverTask, Task
from drsjax.methods.baselines import vcl
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import diagonal
from drsjax.methods.parts.gaussian import Gaussian
from drsjax.models import Params
from drsjax.settings import inherited


@dataclass(frozen=True)
class Settings(vcl.Settings, diagonal.DiagonalSettings):
    initial_std: float = inherited(vcl.Settings, "initial_std", 0.02)
    elasticity: float = base.stability(20.0, "lambda, the weight of the Fisher's penalty.")


def penalty(elasticity: float, q: Gaussian, memory: tuple[Gaussian, Params]) -> Scalar:
    def term(f: Array, mq: Array, lq: Array, mp: Array, lp: Array) -> Array:
        return f * ((mq - mp) ** 2 + (jnp.exp(2 * lq) - jnp.exp(2 * lp)) ** 2)

    old, fisher = memory
    terms = jax.tree.map(term, fisher, q.mean, q.log_std, old.mean, old.log_std)
    return elasticity * optax.tree.sum(terms) / 2


def build(context: Context, settings: Settings) -> Method:
    def no_fisher(params: Params) -> Params:
        return optax.tree.zeros_like(learner.network(params))

    plain = vcl.build(context, settings, no_fisher, partial(penalty, settings.elasticity))

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        state = plain.end_task(state, task, sum_over_task)
        fisher = diagonal.fisher(context.model, settings, state.params, task, sum_over_task)
        prior, total = state.memory
        return state._replace(memory=(prior, optax.tree.add(total, fisher)))

    return plain._replace(end_task=end_task, pass_size=settings.examples)


def pulls_by_its_fisher(trial: Trial) -> bool:
    """The penalty adds elasticity F (mean - old mean) to the means' gradient."""
    (old, fisher), (last, _) = trial.states[1].memory, trial.states[-1].memory
    pull = jax.jit(jax.grad(penalty, 1))(trial.settings.elasticity, last, (old, fisher)).mean
    wanted = trial.settings.elasticity * flat(fisher) * (flat(last.mean) - flat(old.mean))
    return wanted.any() and np.allclose(flat(pull), wanted, rtol=1e-4)


CONTRACT = Contract(
    pulls_by_its_fisher, off={"elasticity": 0.0}, base="vcl", settings={"stability": 1e-3}
)
