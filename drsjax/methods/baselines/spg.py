"""`spg`: soft-masking of parameter-level gradient flow (Konishi et al. 2023).

A shared parameter keeps 1 - gamma of its update, and the head 1 - mean(gamma). After each task:

    gamma = max(gamma, |tanh((G - mean G) / std G)|)

for each tensor, where G is the gradient over the task's examples of its own loss, and then of each
earlier head's summed logits.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Scalar

from drsjax._trees import take
from drsjax.batch import Batch
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Contract, Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import updates
from drsjax.models import Params, head_logits
from drsjax.settings import NON_NEGATIVE, setting


@dataclass(frozen=True)
class Settings(base.BaselineSettings):
    examples: int = setting(1024, "Examples of a task in each G; 0 takes all.", NON_NEGATIVE)
    head_scale: float = setting(
        0.01,
        "A new head is uniform within this over sqrt(inputs). From 0, SGD keeps its logits' sum 0.",
        NON_NEGATIVE,
        traced=True,
    )


def importance(gradient: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    deviation = gradient.std(ddof=int(gradient.size > 1))
    return jnp.abs(jnp.tanh((gradient - gradient.mean()) / jnp.where(deviation > 0, deviation, 1)))


def build(context: Context, settings: Settings) -> Method:
    model, optimizer = context.model, updates.chosen(context, settings)
    plain = learner.plain(context, optimizer, lambda p: optax.tree.zeros_like(learner.network(p)))

    def begin_task(state: State, task: Task) -> State:
        state = plain.begin_task(state, task)
        if not (head := state.params["head"]):
            return state
        bound = settings.head_scale / len(head["kernel"]) ** 0.5
        kernel = bound * jax.random.uniform(task.key, head["kernel"].shape, minval=-1)
        return state._replace(params=state.params | {"head": head | {"kernel": kernel}})

    def step(state: State, _: Task, block: Batch) -> tuple[State, Info]:
        mean = optax.tree.sum(state.memory) / optax.tree.size(state.memory)
        head = jax.tree.map(lambda _: 1 - mean, state.params["head"])
        free = jax.tree.map(lambda gamma: 1 - gamma, state.memory) | {"head": head}
        return learner.descend(base.task_loss(model), updates.masked(optimizer, free), state, block)

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        state = learner.keep_head(state, task)

        def raised(head: Array, gamma: Params) -> Params:
            def loss(network: Params, batch: Batch) -> Scalar:
                hidden = model.apply(network, batch.images, None).hidden
                logits = head_logits(take(state.heads, head), hidden)
                losses = base.cross_entropies(logits, batch)
                terms = jnp.where(head == task.id, losses, logits.sum(axis=1))
                return jnp.vdot(batch.weights, terms)

            network = learner.network(state.params)
            total = sum_over_task(lambda batch: jax.grad(loss)(network, batch))
            return jax.tree.map(lambda old, g: jnp.maximum(old, importance(g)), gamma, total)

        first = task.id if model.shared_head else 0
        return state._replace(memory=jax.lax.fori_loop(first, task.id + 1, raised, state.memory))

    return plain._replace(
        begin_task=begin_task, step=step, end_task=end_task, pass_size=settings.examples
    )


def only_hardens(trial: Trial) -> bool:
    """gamma starts at 0, stays within [0, 1], and grows with each task but never falls."""
    gammas = np.array([flat(state.memory) for state in trial.states])
    growth = np.diff(gammas, axis=0)
    bounded = not gammas[0].any() and gammas.max() <= 1
    return bool(bounded and growth.min() >= 0 and growth.any(axis=1).all())


CONTRACT = Contract(only_hardens, off={"head_scale": 0.0}, first_task_only=True)
