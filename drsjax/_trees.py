"""Small operations on pytrees, which every layer needs."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

type PyTree = Any  # Nested containers of arrays.


def dotted(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def by_name(tree: PyTree) -> dict[str, jax.Array]:
    """The leaves, by their dotted paths. Checkpoints store arrays under these names."""
    return {dotted(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def num_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def take(tree: PyTree, index: PyTree) -> PyTree:
    """`leaf[index]` for each leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: Iterable[PyTree], axis: int = 0) -> PyTree:
    """Like trees as one, of NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def put(tree: PyTree, index: jax.Array, item: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), tree, item)


def zeros_stack(item: PyTree, size: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape), leaf.dtype), item)


def is_masked(node: object) -> bool:
    """Whether `optax.partition` or `optax.masked` has hidden this branch."""
    return isinstance(node, optax.MaskedNode)


def require_real(what: str, *trees: object) -> None:
    if any(map(jnp.iscomplexobj, jax.tree.leaves(trees))):
        raise TypeError(f"{what} must be real, not complex")
