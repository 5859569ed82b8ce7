"""`hat`: hard attention to the task (Serrà et al. 2018).

Each task gates every unit by a = sigmoid(s e), with an embedding e of its own. With c the largest
gate of any earlier task, the weight from unit j to unit i keeps 1 - min(c_i, c_j) of its update.
The loss is f + sparsity sum(a (1 - c)) / sum(1 - c), which saves units for later tasks.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray, Scalar

from drsjax._trees import put, take, zeros_stack
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Images, Info, Logits, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial
from drsjax.methods.learner import State
from drsjax.methods.parts import masks, units, updates
from drsjax.methods.parts.units import ByLayer
from drsjax.models import Model, Params
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting

_MAX_EMBEDDING = 6.0
_MIN_GATE = 1e-8  # ReLU has no slope at exactly 0, so a unit shut that far could not reopen.


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    sparsity: float = setting(
        0.066,
        "c, the price of the free units that a task takes.",
        NON_NEGATIVE,
        traced=True,
        search=5,
    )
    max_sharpness: float = setting(400.0, "s_max, the gates' final slope.", POSITIVE, traced=True)
    gate_rate: float = setting(
        0.05, "The embeddings' SGD rate, which follows no schedule.", POSITIVE, traced=True
    )


def gate(
    embedding: Float[Array, " units"], sharpness: Scalar, max_sharpness: float
) -> Float[Array, " units"]:
    """sigmoid(s e), with the compensated gradient s_max sigmoid'(e).

    That is what the paper's factor (s_max / s) (cosh(s e) + 1) / (cosh(e) + 1) makes of the true
    gradient, which in single precision would already have rounded to 0.
    """
    soft = max_sharpness * jax.nn.sigmoid(embedding)
    value = jnp.maximum(jax.nn.sigmoid(sharpness * embedding), _MIN_GATE)
    return jax.lax.stop_gradient(value) + (soft - jax.lax.stop_gradient(soft))


def freedom(model: Model, params: Params, used: ByLayer, first: Bool[Array, ""]) -> Params:
    """The share of its update that each parameter keeps. A normalisation learns one task only."""
    inputs = units.feeding(model, params, used, elsewhere=1.0)
    shares = {name: 1 - jnp.minimum(inputs[name][:, None], c[None]) for name, c in used.items()}
    return units.filled(params, shares, first)


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)
    f, most = base.task_loss(model), settings.max_sharpness

    def with_gates(params: Params, key: PRNGKeyArray) -> Params:
        kernels = units.kernels(params, units.layers(model))
        shapes = {name: jnp.zeros(kernel.shape[-1]) for name, kernel in kernels.items()}
        return params | {"gates": optax.tree.random_like(key, shapes)}

    def no_gates(params: Params) -> ByLayer:
        return zeros_stack(params["gates"], context.num_tasks)

    plain = learner.plain(context, optimizer, no_gates, with_gates)

    def begin_task(state: State, task: Task) -> State:
        return plain.begin_task(state._replace(params=with_gates(state.params, task.key)), task)

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        used = jax.tree.map(lambda gates: gates.max(axis=0), state.memory)
        free = jax.tree.map(lambda c: 1 - c, used)

        def loss(params: Params, batch: Batch) -> Scalar:
            sharpness = 1 / most + (most - 1 / most) * (batch.progress * context.train.epochs % 1)
            gates = jax.tree.map(lambda e: gate(e, sharpness, most), params["gates"])
            taken = optax.tree.vdot(gates, free) / jnp.maximum(optax.tree.sum(free), 1)
            return f(units.multiplied(params, gates), batch) + settings.sparsity * taken

        def move_gates(
            update: Params, params: Params, grad: Params, batch: Batch, **_: object
        ) -> Params:
            def move(e: Array, g: Array) -> Array:
                rate = settings.gate_rate * batch.is_real
                return jnp.clip(e - rate * g, -_MAX_EMBEDDING, _MAX_EMBEDDING) - e

            return update | {"gates": jax.tree.map(move, params["gates"], grad["gates"])}

        protected = updates.masked(optimizer, freedom(model, state.params, used, task.id == 0))
        return learner.descend(loss, updates.then(protected, move_gates), state, block)

    def end_task(state: State, task: Task, _: SumOverTask) -> State:
        gates = jax.tree.map(lambda e: jax.nn.sigmoid(most * e), state.params["gates"])
        return learner.keep_head(state, task)._replace(memory=put(state.memory, task.id, gates))

    def predict(state: State, task_id: Array, images: Images) -> Logits:
        gated = units.multiplied(state.params, take(state.memory, task_id))
        return plain.predict(state._replace(params=gated), task_id, images)

    return Method(
        plain.init, begin_task, step, end_task, predict, needs_task_id=masks.NEEDS_TASK_ID
    )


def keeps_old_logits(trial: Trial) -> bool:
    """Later tasks leave the first task's logits as they were, as far as its gates are binary."""
    return trial.drift() < 0.01


CONTRACT = Contract(keeps_old_logits, off=None)
