"""`drs_kfac`'s stability term for a Flax Linen model of your own.

`nn.Dense` and `nn.Conv` layers get Kronecker factors. All other parameters get a diagonal Fisher,
as do grouped or masked convolutions, and layers that are called twice or inside a transformation.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from drsjax import curvature, splitting
from drsjax._trees import PyTree, require_real
from drsjax.curvature import Fisher, Memory
from drsjax.models import probes


def categorical_score(logits: Float[Array, "... n"], key: Array, temperature: float = 8.0) -> Array:
    """Returns the summed log-probability of labels drawn from softmax(logits / temperature).

    A high temperature keeps the Fisher from vanishing on a task that is fitted almost perfectly.
    A single logit is the log-odds of a binary choice.
    """
    logits = jnp.atleast_1d(logits) / temperature
    if logits.shape[-1] == 1:
        logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
    labels = jax.random.categorical(key, logits)[..., None]
    return jnp.take_along_axis(jax.nn.log_softmax(logits), labels, axis=-1).sum()


def fisher(
    apply: Callable[[PyTree, Array], PyTree],
    params: PyTree,
    inputs: ArrayLike,
    key: Array,
    *,
    score: curvature.Score = categorical_score,
    positions: int = 4,
    batch_size: int = 64,
    sketched: bool = False,
) -> Fisher:
    """Returns the model's Fisher on `inputs`: (A, G) in `.layers`, and diagonals in `.others`.

    Args:
        apply: `apply(params, inputs)` calls the model, without dropout or batch statistics that
            change. It gives logits, or whatever `score` takes.
        params: The pytree that you train.
        inputs: An array of examples. No labels are needed, and a thousand examples are enough.
        key: For the drawn labels and positions.
        score: `score(output, key)`, for a batch of one: a random scalar whose gradient has the
            Fisher as its second moment. For squared error it is `vdot(output, normal noise)`.
        positions: The random patches of an example in a convolution's A; 0 takes all.
        batch_size: How many examples' gradients are held at once.
        sketched: Whether the A of a layer with over 4,096 inputs is a sketch, as in a `Memory`.

    Raises:
        ValueError: If there are no inputs.
        TypeError: If the inputs or the parameters are complex.
    """
    examples = np.asarray(inputs)
    if not len(examples):
        raise ValueError("a Fisher needs at least one example")
    require_real("the parameters and inputs of a Fisher", params, examples)
    probe, size = probes.build(apply), min(batch_size, len(examples))
    options: dict[str, Any] = {"positions": positions, "sketched": sketched}
    sums = jax.jit(functools.partial(curvature.batch_sums, probe, score, **options))

    def term(start: int) -> Fisher:
        places = start + np.arange(size)
        weights = (places < len(examples)) / len(examples)
        batch = examples.take(places, axis=0, mode="wrap")
        return sums(params, batch, weights, jax.random.fold_in(key, start))

    return functools.reduce(optax.tree.add, map(term, range(0, len(examples), size)))


def _widened(fisher: Fisher, other: Fisher, params: PyTree) -> Fisher:
    """`fisher`, with zeros for the layers and parameters that only `other` has."""
    layers = optax.tree.zeros_like(other.layers) | fisher.layers
    others = curvature.split(params, layers)[1]
    return Fisher(layers, {k: fisher.others.get(k, jnp.zeros_like(v)) for k, v in others.items()})


def _check_protects(task: Fisher) -> None:
    sizes = [curvature.trace(a) * curvature.trace(g) for a, g in task.layers.values()]
    size = optax.tree.sum((sizes, task.others))
    if not isinstance(size, jax.core.Tracer) and not 0 < size < jnp.inf:
        raise ValueError(
            f"the task's Fisher has a trace of {size}, so it would protect nothing; `apply` must "
            "give finite logits that depend on the parameters, or `score` must suit its output"
        )


def remember(
    memory: Memory | None,
    apply: Callable[[PyTree, Array], PyTree],
    params: PyTree,
    inputs: ArrayLike,
    key: Array,
    *,
    rank: int | None = 64,
    damping: float = 0.1,
    **options: Any,
) -> Memory:
    """Adds a finished task to `memory`, which is None before the first.

    Each task may call other layers, such as its own head, and may add parameters.

    Args:
        memory: What the last call gave.
        apply, params, inputs, key, options: As for `fisher`.
        rank: The eigenvectors kept of each factor; None keeps all.
        damping: Added to each G, as a share of its mean eigenvalue.

    Returns:
        A pytree of arrays that holds no example and does not grow with the tasks.

    Raises:
        ValueError: If the task's Fisher is zero or not finite, and so would protect nothing.
    """
    task = fisher(apply, params, inputs, key, sketched=True, **options)
    _check_protects(task)
    before = curvature.with_sketches(memory.total) if memory else Fisher({}, {})
    before = _widened(before, task, params)
    total = curvature.add_task(before, _widened(task, before, params))
    merged = jax.jit(curvature.merge, static_argnums=1)(total, rank, damping)
    return Memory(jax.tree.map(jnp.array, params), total, merged)


def prox(memory: Memory | None, weight: ArrayLike = 60.0) -> splitting.Prox:
    """Returns the prox of g = weight dᵀ F d / 2, where d is the change since the last `remember`.

    `weight` is `drs_kfac`'s stability times its alpha. Without a memory, g is 0.
    """
    if memory is None:
        return lambda v, step_size: v
    return functools.partial(
        curvature.fisher_prox, fisher=memory.merged, weight=weight, center=memory.anchor
    )
