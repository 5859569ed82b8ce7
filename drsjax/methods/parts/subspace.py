"""Keeps each layer's updates out of the subspace that its inputs spanned in earlier tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Scalar

from drsjax import curvature, kronecker
from drsjax.batch import Batch
from drsjax.errors import UserError
from drsjax.methods import base, learner
from drsjax.methods.base import Context, Info, Method, SumOverTask, Task
from drsjax.methods.contract import Trial, flat
from drsjax.methods.learner import State
from drsjax.methods.parts import units, updates
from drsjax.models import Params
from drsjax.settings import NON_NEGATIVE, POSITIVE, setting

OFF = {"slack": 1.0, "tightening": 0.0}
_MIN_SLACK = 0.1  # of the setting; where the authors' ten tasks end
_MAX_INPUTS = 8192  # of a layer, whose basis is square
_NOISE = 1e-6  # An eigenvalue below this share of the trace is rounding.


@dataclass(frozen=True)
class SubspaceSettings(base.BaselineSettings):
    slack: float = setting(
        0.03,
        "The share of a task's input energy that may lie outside the basis: 1 - threshold.",
        POSITIVE,
        traced=True,
        search=10,
    )
    tightening: float = setting(
        0.1, "Each task lowers the slack by this share, down to a tenth.", NON_NEGATIVE, traced=True
    )
    examples: int = setting(256, "Examples of a task in its basis; 0 takes all.", NON_NEGATIVE)


class Subspace(NamedTuple):
    """Of one layer's inputs, the bias's among them.

    Attributes:
        basis: M, a square matrix: orthonormal columns, then columns of zeros.
        shares: lambda, how much of an update each column removes.
    """

    basis: Float[Array, "inputs inputs"]
    shares: Float[Array, " inputs"]


@jax.default_matmul_precision("highest")
def extended(
    basis: Float[Array, "n n"], moment: Float[Array, "n n"], slack: Scalar
) -> Float[Array, "n n"]:
    """Adds the fewest directions that leave at most `slack` of the moment's trace outside."""
    outside = jnp.eye(len(basis)) - basis @ basis.T
    factor = curvature.factorizer()(outside @ moment @ outside)
    values, trace = factor.values, kronecker.trace(moment)
    needed = (values.cumsum() > (slack + _NOISE) * trace) & (values > _NOISE * trace)
    new = jnp.flip(outside @ factor.vectors * needed[None], axis=1)
    return basis + jnp.roll(new, basis.any(axis=0).sum(), axis=1)


def build(context: Context, settings: SubspaceSettings, share: Callable[[Array], Array]) -> Method:
    """`share(sizes)` gives what a task adds to lambda, from its root energy along each column."""
    model, optimizer = context.model, updates.chosen(context, settings)

    def no_subspaces(params: Params) -> dict[str, Subspace]:
        matrices, _ = curvature.split(learner.network(params), units.layers(model))
        sizes = {name: len(matrix) for name, matrix in matrices.items()}
        for name, size in sizes.items():
            if size > _MAX_INPUTS + 1:
                raise UserError(
                    f"{name} has {size - 1:,} inputs; gpm and sgp keep a square basis of them, so "
                    f"their limit is {_MAX_INPUTS:,}"
                )
        return {name: Subspace(jnp.zeros((n, n)), jnp.zeros(n)) for name, n in sizes.items()}

    def step(state: State, task: Task, block: Batch) -> tuple[State, Info]:
        @jax.default_matmul_precision("highest")
        def project(update: Params, **_: object) -> Params:
            matrices, others = curvature.split(learner.network(update), state.memory)
            kept = {name: u - removers[name] @ u for name, u in matrices.items()}
            # A normalisation learns one task only.
            return curvature.join(update, kept, {k: u * (task.id == 0) for k, u in others.items()})

        moments, removers = state.optimizer_state
        f, projected = base.task_loss(model), updates.then(optimizer, project)
        new, info = learner.descend(f, projected, state._replace(optimizer_state=moments), block)
        return new._replace(optimizer_state=(new.optimizer_state, removers)), info

    def end_task(state: State, task: Task, sum_over_task: SumOverTask) -> State:
        def moments(batch: Batch) -> dict[str, Array]:
            network, by_layer = learner.network(state.params), {}
            for path, x in model.probe(network, batch.images, {})[1].items():
                x = curvature.with_bias(network, ".".join(path), x.reshape(len(x), -1, x.shape[-1]))
                rows = (x * batch.weights[:, None, None]).reshape(-1, x.shape[-1])
                by_layer[".".join(path)] = rows.T @ rows
            return by_layer

        allowed = settings.slack * jnp.maximum(1 - settings.tightening * task.id, _MIN_SLACK)
        memory = {}
        for name, moment in sum_over_task(moments).items():
            basis = extended(state.memory[name].basis, moment, allowed)
            sizes = jnp.sqrt(jnp.maximum((basis * (moment @ basis)).sum(axis=0), 0))
            memory[name] = Subspace(basis, jnp.minimum(state.memory[name].shares + share(sizes), 1))
        return learner.keep_head(state, task)._replace(memory=memory)

    plain = learner.plain(context, optimizer, no_subspaces)

    @jax.default_matmul_precision("highest")
    def with_removers(state: State) -> State:
        """M diag(lambda) Mᵀ is formed once a task, and lasts as long as the optimiser's state."""
        removers = {
            name: (s.basis * s.shares[None]) @ s.basis.T for name, s in state.memory.items()
        }
        return state._replace(optimizer_state=(state.optimizer_state, removers))

    return plain._replace(
        init=lambda key: with_removers(plain.init(key)),
        begin_task=lambda state, task: with_removers(plain.begin_task(state, task)),
        step=step,
        end_task=end_task,
        pass_size=settings.examples,
    )


def stays_outside(trial: Trial) -> bool:
    """The next task moves no layer along a direction that is fully protected."""
    first, second = trial.states[1:3]
    moves = jax.tree.map(np.subtract, *(learner.network(state.params) for state in (second, first)))
    moves = jax.jit(lambda moves: curvature.split(moves, first.memory)[0])(moves)
    along = [s.basis.T[s.shares > 0.9999] @ np.asarray(moves[k]) for k, s in first.memory.items()]
    limit = 1e-3 * np.abs(flat(moves)).max()
    return all(move.size and np.abs(move).max() < limit for move in along)
