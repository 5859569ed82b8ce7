"""The second moment of very wide inputs, in memory that grows with their width alone.

A positive semi-definite A is kept as Y = A S, for a fixed matrix S of random signs, with its trace.
Both are linear in A, so they add over examples and tasks as A would. Nyström's approximation
A ≈ Y (Sᵀ Y)⁺ Yᵀ recovers the leading eigenpairs (Tropp, Yurtsever, Udell and Cevher 2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from drsjax import kronecker

NUM_COLUMNS = 512  # of S
_NOISE = 1e-5  # An eigenvalue of Sᵀ Y below this share of the largest is rounding.


class Sketch(NamedTuple):
    """Y, and the trace of A."""

    product: Float[Array, "size columns"]
    trace: Float[Array, ""]


def _signs(size: int) -> Array:
    # The barrier keeps the compiler from storing the constant again as floats.
    signs = jax.lax.optimization_barrier(jnp.asarray(kronecker.random_signs(size, NUM_COLUMNS)))
    return signs.astype(jnp.float32)


@jax.default_matmul_precision("highest")
def of_rows(rows: Array) -> Sketch:
    """The sketch of rowsᵀ rows."""
    return Sketch(rows.T @ (rows @ _signs(rows.shape[1])), jnp.vdot(rows, rows))


@jax.default_matmul_precision("highest")
def of_matrix(matrix: Array) -> Sketch:
    return Sketch(matrix @ _signs(len(matrix)), kronecker.trace(matrix))


@jax.default_matmul_precision("highest")
def factorize(sketch: Sketch, rank: int | None = None) -> kronecker.Factor:
    """The `rank` largest eigenpairs, up to NUM_COLUMNS. The rest of the trace goes to the floor."""
    size = len(sketch.product)
    core_values, core_vectors = jnp.linalg.eigh(_signs(size).T @ sketch.product)
    sound = core_values > _NOISE * core_values[-1]
    inverse_roots = sound * jax.lax.rsqrt(jnp.where(sound, core_values, 1))
    root = sketch.product @ (core_vectors * inverse_roots[None])  # A ≈ root rootᵀ
    inner = kronecker.factorize(root.T @ root, rank)
    # QR keeps the vectors orthonormal where values vanish. The largest must come first.
    vectors = jnp.linalg.qr(root @ inner.vectors[:, ::-1])[0][:, ::-1]
    floor = jnp.maximum(sketch.trace - inner.values.sum(), 0) / (size - len(inner.values))
    return kronecker.Factor(vectors, inner.values, floor)
