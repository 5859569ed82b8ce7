"""The Fisher information of a model: Kronecker factors for linear layers, a diagonal for the rest.

A layer is one matrix W, shaped (in + 1, out): its bias, if any, is the last row, and a
convolution is a dense layer over patches. Its Fisher is approximated by A ⊗ G, where A is the
second moment of its inputs and G that of the score's gradient in its outputs (Martens and Grosse
2015). Past `MAX_WIDTH` inputs, A is kept as a sketch.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from drsjax import _nystrom, kronecker, prox
from drsjax._nystrom import Sketch
from drsjax._trees import PyTree, by_name, dotted

Path = tuple[str, ...]
Probed = tuple[PyTree, dict[Path, Array]]  # A model's output, and its linear layers' inputs.
Probe = Callable[[PyTree, Array, dict[Path, Array]], Probed]
Score = Callable[[PyTree, Array], Array]

MAX_WIDTH = 4096  # The most inputs, beside the bias's, whose A is a whole matrix.


class Fisher(NamedTuple):
    """A model's Fisher information, by the dotted names of its layers and parameters.

    Attributes:
        layers: A pair (A, G) for each layer. In a `Memory`, the A of a layer with over 4,096 inputs
            is a sketch, not a matrix.
        others: The diagonal for each parameter outside those layers.
    """

    layers: dict[str, PyTree]
    others: dict[str, Array]


class Memory(NamedTuple):
    """What earlier tasks leave: the last weights, their summed Fishers, and the sum factorised."""

    anchor: PyTree
    total: Fisher
    merged: Fisher


def _names(layer: str) -> tuple[str, str]:
    """Of a layer's kernel and bias. A model that is one layer has the name ""."""
    return (f"{layer}.kernel", f"{layer}.bias") if layer else ("kernel", "bias")


def split(params: PyTree, layers: PyTree) -> tuple[dict[str, Array], dict[str, Array]]:
    """The matrix W of each layer named in `layers`, and every other parameter, by name."""
    others, matrices = by_name(params), {}
    for layer in layers:
        parts = [others.pop(name) for name in _names(layer) if name in others]
        matrices[layer] = jnp.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])
    return matrices, others


def join(params: PyTree, matrices: dict[str, Array], others: dict[str, Array]) -> PyTree:
    """Undoes `split`. Whatever is not named keeps its value in `params`."""
    leaves, present = dict(others), by_name(params)
    for layer, matrix in matrices.items():
        kernel, bias = _names(layer)
        leaves |= {kernel: matrix[:-1], bias: matrix[-1]} if bias in present else {kernel: matrix}

    def replace(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
        return leaves.get(dotted(path), leaf).reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree.map_with_path(replace, params)


def _per_example(
    probe: Probe, score: Score, params: PyTree, inputs: Array, key: Array
) -> tuple[dict[str, tuple[Array, Array]], dict[str, Array]]:
    """Each layer's inputs and output gradients, and the gradients of the other parameters.

    The first two are shaped (example, position, size). The inputs lack the bias's 1.
    """
    shapes = jax.eval_shape(probe, params, inputs[:1], {})[1]
    matrices, others = split(params, [".".join(path) for path in shapes])
    offsets = {
        path: jnp.zeros((*shape.shape[:-1], matrices[".".join(path)].shape[1]))
        for path, shape in shapes.items()
    }

    def probed_score(offsets: PyTree, others: PyTree, example: Array, key: Array) -> tuple:
        output, layer_inputs = probe(join(params, {}, others), example[None], offsets)
        return score(output, key), layer_inputs

    def rows(values: Array) -> Array:
        return values.reshape(len(values), -1, values.shape[-1])

    per_example = jax.vmap(jax.grad(probed_score, (0, 1), has_aux=True), (None, None, 0, 0))
    keys = jax.random.split(key, len(inputs))
    (output_grads, other_grads), layer_inputs = per_example(offsets, others, inputs, keys)
    layers = {".".join(p): (rows(x), rows(output_grads[p])) for p, x in layer_inputs.items()}
    return layers, other_grads


def with_bias(params: PyTree, layer: str, x: Array, value: ArrayLike = 1.0) -> Array:
    """A layer's inputs, and `value` as the bias's input if it has a bias."""
    if _names(layer)[1] not in by_name(params):
        return x
    return jnp.concatenate([x, jnp.full_like(x[..., :1], value)], axis=-1)


def is_wide(size: int) -> bool:
    """Whether an A of this many rows is kept as a sketch."""
    return size > MAX_WIDTH + 1


def trace(moment: Array | Sketch) -> Array:
    return moment.trace if isinstance(moment, Sketch) else kronecker.trace(moment)


def _divided(moment: PyTree, divisor: ArrayLike) -> PyTree:
    return jax.tree.map(lambda part: part / divisor, moment)


def with_sketches(fisher: Fisher) -> Fisher:
    """`fisher`, with each wide A that is still a matrix made a sketch."""
    layers = dict(fisher.layers)
    for name, (a, g) in fisher.layers.items():
        if not isinstance(a, Sketch) and is_wide(len(a)):
            layers[name] = _nystrom.of_matrix(a), g
    return fisher._replace(layers=layers)


def _squares(weights: Array, gradients: dict[str, Array]) -> dict[str, Array]:
    return {name: jnp.tensordot(weights, g**2, 1) for name, g in gradients.items()}


def batch_sums(
    probe: Probe,
    score: Score,
    params: PyTree,
    inputs: Array,
    weights: Float[Array, " batch"],
    key: Array,
    positions: int = 0,
    sketched: bool = True,
) -> Fisher:
    """Returns a batch's weighted sums of A, G and the diagonal. A averages positions; G adds them.

    Args:
        probe: The model's `probe`.
        score: `score(output, key)`, for a batch of one: a random scalar whose gradient has the
            Fisher as its second moment, such as the log-likelihood of a sampled label.
        params: Where the Fisher is taken.
        inputs: The batch.
        weights: One for each example; 1 / N over a whole dataset gives its Fisher.
        key: Randomness for `score` and `positions`.
        positions: If above 0, a convolution's A takes this many random patches of an example.
        sketched: Whether a wide layer's A is a sketch.
    """
    taps, other_grads = _per_example(probe, score, params, inputs, key)

    def moment(values: Array, as_sketch: bool = False) -> Array | Sketch:
        rows = (values * jnp.sqrt(weights)[:, None, None]).reshape(-1, values.shape[-1])
        return _nystrom.of_rows(rows) if as_sketch else rows.T @ rows

    layers = {}
    # The examples have the first keys.
    draws = jax.random.uniform(jax.random.fold_in(key, len(inputs)), (len(inputs), positions, 1))
    for name, (x, g) in taps.items():
        if 0 < positions < x.shape[1]:
            x = jnp.take_along_axis(x, (draws * x.shape[1]).astype(int), axis=1, mode="clip")
        x = with_bias(params, name, x)
        total = moment(x, sketched and is_wide(x.shape[-1]))
        layers[name] = _divided(total, x.shape[1]), moment(g)
    return Fisher(layers, _squares(weights, other_grads))


def diagonal_sums(
    probe: Probe, score: Score, params: PyTree, inputs: Array, weights: Array, key: Array
) -> PyTree:
    """The weighted sum of each example's squared gradient of `score`, shaped like `params`.

    The arguments are those of `batch_sums`. No example's gradient of a dense layer is ever formed.
    """
    taps, other_grads = _per_example(probe, score, params, inputs, key)

    def squares(x: Array, g: Array) -> Array:
        if x.shape[1] == 1:
            return (weights[:, None] * x[:, 0] ** 2).T @ g[:, 0] ** 2
        return jnp.tensordot(weights, jnp.einsum("bpi,bpo->bio", x, g) ** 2, 1)

    layers = {name: squares(with_bias(params, name, x), g) for name, (x, g) in taps.items()}
    return join(params, layers, _squares(weights, other_grads))


def add_task(total: Fisher, task: Fisher) -> Fisher:
    """Adds a task's Fisher to the running sums (Σ trG_t A_t, Σ trA_t G_t) and Σ diagonal_t."""
    layers = {}
    for name, (a, g) in task.layers.items():
        total_a, total_g = total.layers[name]
        layers[name] = optax.tree.add_scale(total_a, trace(g), a), total_g + trace(a) * g
    return Fisher(layers, jax.tree.map(jnp.add, total.others, task.others))


def factorizer(rank: int | None = None) -> Callable[[Array | Sketch], kronecker.Factor]:
    """`kronecker.sketch` at `rank`, in a form that is safe under `vmap`."""

    def factorize(moment: Array | Sketch) -> kronecker.Factor:
        if isinstance(moment, Sketch):
            return _nystrom.factorize(moment, rank)
        return kronecker.sketch(moment, rank)

    if jax.default_backend() != "cpu":
        return factorize
    # Batched eigendecompositions that run side by side can deadlock jaxlib's thread pool.
    return jax.custom_batching.sequential_vmap(factorize)


def merge(total: Fisher, rank: int | None = None, damping: PyTree = 0.0) -> Fisher:
    """One pair of eigendecomposed factors for all the tasks in `total`.

        Σ A_t ⊗ G_t ≈ (Σ trG_t A_t) ⊗ (Σ trA_t G_t) / Σ (trA_t trG_t)

    This keeps both partial traces of the sum, and is exact when the tasks share either factor.

    `damping` times G's mean eigenvalue is then added to G's diagonal. A ReLU unit that is silent on
    the earlier tasks has no curvature, yet changes their outputs once a later task wakes it. It
    is one number, or one for each layer.
    """
    factorize = factorizer(rank)

    def factors(a: Array | Sketch, g: Array, damping: Array) -> tuple[kronecker.Factor, ...]:
        a = _divided(a, jnp.where(trace(a) > 0, trace(a), 1))
        return factorize(a), factorize(g + damping * jnp.diag(g).mean() * jnp.eye(len(g)))

    dampings = jax.tree.broadcast(damping, dict.fromkeys(total.layers, 0))
    layers = {name: factors(a, g, dampings[name]) for name, (a, g) in total.layers.items()}
    return Fisher(layers, total.others)


def fisher_prox(
    v: PyTree, step_size: ArrayLike, *, fisher: Fisher, weight: ArrayLike, center: PyTree
) -> PyTree:
    """The prox of g(x) = weight (x - center)ᵀ F (x - center) / 2, for a merged Fisher.

    Parameters that `center` lacks, such as a new head, stay as they are. `v` may lack whole layers
    and other parameters, as it does within `optax.partition`.
    """
    present, anchored = by_name(v), by_name(center)
    layers = {}
    for layer, factors in fisher.layers.items():
        has_part = [name in present for name in _names(layer) if name in anchored]
        if all(has_part):
            layers[layer] = factors
        elif any(has_part):
            raise ValueError(f"the prox of the layer {layer!r} needs both its kernel and its bias")
    diagonals = {name: diagonal for name, diagonal in fisher.others.items() if name in present}
    if (fisher.layers or fisher.others) and not (layers or diagonals):
        raise ValueError("none of these parameters has a name that the memory knows")
    matrices, matrix_centers = split(v, layers)[0], split(center, layers)[0]
    others = {name: present[name] for name in diagonals}
    other_centers = {name: anchored[name] for name in diagonals}
    scaled = step_size * weight
    matrices = prox.kronecker_quadratic(matrices, scaled, factors=layers, center=matrix_centers)
    others = prox.quadratic(others, scaled, weight=diagonals, center=other_centers)
    return join(v, matrices, others)
