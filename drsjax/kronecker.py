"""Kronecker products A ⊗ G of symmetric matrices, held and applied in their eigenbases.

Complex matrices are Hermitian, and ᵀ conjugates them. Every product is in full precision: a GPU's
default keeps 10 bits, and the stiff directions of a prox are small differences of large numbers.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Inexact

Square = Inexact[Array, "size size"]
Matrix = Inexact[Array, "rows columns"]
_SPARE_VECTORS, _POWER_STEPS = 32, 3


class Factor(NamedTuple):
    """The positive semi-definite matrix U diag(values) Uᵀ + floor (I - U Uᵀ).

    Attributes:
        vectors: U, with orthonormal columns.
        values: Their eigenvalues.
        floor: The one eigenvalue of all other directions. Unused at full rank.
    """

    vectors: Inexact[Array, "size rank"]
    values: Float[Array, " rank"]
    floor: Float[Array, ""]


def trace(matrix: Square) -> Array:
    """`jnp.trace` would first write a masked copy of the whole matrix."""
    return matrix.ravel()[:: len(matrix) + 1].sum()


def factorize(matrix: Square, rank: int | None = None) -> Factor:
    """Returns the `rank` largest eigenpairs (all by default), and the others' mean as the floor."""
    values, vectors = jnp.linalg.eigh(matrix)
    values = jnp.maximum(values, 0)
    dropped = 0 if rank is None else max(len(values) - rank, 0)
    return Factor(vectors[:, dropped:], values[dropped:], values[:dropped].sum() / max(dropped, 1))


def random_signs(size: int, count: int) -> np.ndarray:
    """A fixed (size, count) matrix of ±1. Stored states depend on it."""
    return np.random.RandomState(0).choice(np.array([-1, 1], np.int8), (size, count))


@jax.default_matmul_precision("highest")
def sketch(matrix: Square, rank: int | None = None) -> Factor:
    """Returns about the `rank` largest eigenpairs of a matrix, and a floor, in O(size^2 rank).

    It uses randomised subspace iteration (Halko et al. 2011). The vectors are orthonormal and the
    trace is kept. A matrix too small to gain from that is factorised exactly.
    """
    size = len(matrix)
    if rank is None or size <= 2 * (rank + _SPARE_VECTORS):
        return factorize(matrix, rank)
    start = jnp.asarray(random_signs(size, rank + _SPARE_VECTORS)).astype(matrix.dtype)
    basis = jax.lax.fori_loop(0, _POWER_STEPS, lambda _, q: jnp.linalg.qr(matrix @ q)[0], start)
    core = factorize(basis.conj().T @ (matrix @ basis), rank)
    floor = jnp.maximum(trace(matrix).real - core.values.sum(), 0) / (size - rank)
    return Factor(basis @ core.vectors, core.values, floor)


@jax.default_matmul_precision("highest")
def dense(factor: Factor) -> Square:
    """Returns the matrix that `factor` stands for."""
    vectors, values, floor = factor.vectors, factor.values, factor.floor
    return (vectors * (values - floor)[None]) @ vectors.conj().T + floor * jnp.eye(len(vectors))


@jax.default_matmul_precision("highest")
def apply(
    function: Callable[[Array], Array], left: Factor, right: Factor, matrix: Matrix
) -> Matrix:
    """Returns function(A ⊗ G) applied to `matrix`, for A = `left` and G = `right`.

    `function` maps eigenvalues, and the identity gives A M G. With A = U diag(a) Uᵀ and
    G = Q diag(b) Qᵀ at full rank, the result is U [(Uᵀ M Q) * function(outer(a, b))] Qᵀ.
    """
    chex.assert_shape(matrix, (len(left.vectors), len(right.vectors)))

    # With the floors, eigenvalues fall in four blocks. Each correction is to the blocks before it.
    u, q = left.vectors, right.vectors
    left_cut, right_cut = u.shape[1] < len(u), q.shape[1] < len(q)
    a, b = left.values[:, None], right.values[None]
    neither = function(left.floor * right.floor) if left_cut and right_cut else 0
    left_only = function(a * right.floor) - neither if right_cut else 0
    right_only = function(left.floor * b) - neither if left_cut else 0
    both = function(a * b) - left_only - right_only - neither

    rows = u.conj().T @ matrix
    kept = (rows @ q * both) @ q.conj().T + rows * left_only
    if not left_cut:
        return u @ kept
    # One product for both expansions writes the large result once.
    expanded = jnp.hstack([u, matrix @ q * right_only]) @ jnp.vstack([kept, q.conj().T])
    return expanded + matrix * neither
