"""`agem`: averaged gradient episodic memory (Chaudhry et al. 2019).

No update may raise the loss on a batch of stored examples, to first order.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import all_heads, buffer, updates
from drsjax.models import Params


@dataclass(frozen=True)
class Settings(buffer.BufferSettings):
    rate_factor: float = base.rate_factor(0.4)


def project(update: Any, reference: Any) -> Any:
    """The nearest u with u . reference <= 0, by one inner product over all parameters."""
    excess = jnp.maximum(optax.tree.vdot(update, reference), 0)
    size = optax.tree.vdot(reference, reference)
    return optax.tree.add_scale(update, -excess / jnp.where(size > 0, size, 1), reference)


def build(context: Context, settings: Settings) -> Method:
    optimizer, f = updates.chosen(context, settings), all_heads.loss(context.model)

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        def constrain(update: Params, params: Params, batch: Batch, **_: Any) -> Params:
            old = buffer.draw(context, state.memory, batch, settings.replay_size)
            return project(update, jax.grad(lambda p: old.weights[0] * f(p, old))(params))

        return learner.descend(f, updates.then(optimizer, constrain), state, block)

    return buffer.replaying(context, settings, optimizer, step)


def projects(trial: Trial) -> bool:
    """A projected update u has u . r = min(update . r, 0), and projecting again changes nothing."""
    update, reference = (flat(trial.states[i].params).astype(np.float32) for i in (1, 2))
    once, harmless = jax.jit(project)(update, reference), jax.jit(project)(-update, reference)
    twice = jax.jit(project)(once, reference)
    level = abs(np.vdot(once, reference)) < 1e-4 * np.vdot(update, reference)
    return level and np.allclose(twice, once, atol=1e-5) and np.array_equal(harmless, -update)


CONTRACT = Contract(projects, off={}, first_task_only=True, settings={"rate_factor": 5.0})
