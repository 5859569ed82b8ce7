"""`finetune` under Optax's Adam and Muon, as peers of ours. Both must ignore padding too."""

from collections.abc import Iterator
from typing import Any

import jax
import optax

from benchmarks import race, stages
from drsjax import methods
from drsjax.methods import base, learner
from drsjax.models import Params


def _hidden_kernels(params: Params) -> Params:
    def layout(path: jax.tree_util.KeyPath, leaf: jax.Array) -> Any:
        if leaf.ndim < 2 or jax.tree_util.keystr(path[:1], simple=True) == "head":
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(layout, params)


_OPTIMIZERS = {
    "adam": optax.adam(1.0),
    "muon": optax.contrib.muon(
        1.0,
        ns_steps=4,
        beta=0.9,
        weight_decay=0.1,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=_hidden_kernels,
    ),
}


def _build(context: base.Context, settings: base.MethodSettings) -> base.Method:
    inner = _OPTIMIZERS[settings.optimizer]

    def update(grads: Params, state: Any, params: Any = None, **extra: Any) -> tuple[Params, Any]:
        updates, state = inner.update(grads, state, params)
        rate = base.scheduled_rate(context, settings, extra["batch"])
        return optax.tree.scale(rate, updates), state

    scheduled = optax.GradientTransformationExtraArgs(inner.init, update)
    return learner.plain(context, base.unless_padding(scheduled))


def steps(encoder: str, num_steps: int, optimizer: str) -> Iterator[race.Sample]:
    methods.register("with_optax", _build)
    return stages.steps(encoder, num_steps, 1, optimizer, "with_optax")
