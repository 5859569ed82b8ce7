"""`agem`: averaged gradient episodic memory (Chaudhry et al. 2019).

No update may raise the loss on a batch of stored examples, to first order.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax

from drsjax._trees import PyTree
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract, Trial, flat, one_update
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, buffer, updates
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(buffer.BufferSettings):
    rate_factor: float = base.rate_factor(0.4)


def project(update: PyTree, reference: PyTree) -> PyTree:
    """The nearest u with u . reference <= 0, by one inner product over all parameters."""
    excess = jnp.maximum(optax.tree.vdot(update, reference), 0)
    size = optax.tree.vdot(reference, reference)
    return optax.tree.add_scale(update, -excess / jnp.where(size > 0, size, 1), reference)


def build(context: Context, settings: Settings) -> Method:
    optimizer, f = updates.chosen(context, settings), all_heads.loss(context.model)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        def constrain(update: Params, params: Params, batch: Batch, **_: object) -> Params:
            old = buffer.draw(context, state.memory, batch, settings.replay_size)
            return project(update, jax.grad(lambda p: old.weights[0] * f(p, old))(params))

        return learner.descend(f, updates.then(optimizer, constrain), state, block)

    return buffer.replaying(context, settings, optimizer, step)


def spares_stored_examples(trial: Trial) -> bool:
    """An update on wrong labels does not raise the stored examples' loss, to first order."""
    state, wrong = trial.states[1], trial.batch._replace(labels=jnp.roll(trial.batch.labels, 1))
    stored = buffer.draw(trial.context, state.memory, wrong, trial.settings.replay_size)
    slope = flat(jax.jit(jax.grad(all_heads.loss(trial.context.model)))(state.params, stored))
    update = one_update(trial, state, wrong)
    return bool(update @ slope < 1e-3 * np.linalg.norm(update) * np.linalg.norm(slope))


CONTRACT = Contract(
    spares_stored_examples, off={}, first_task_only=True, settings={"rate_factor": 5.0}
)
