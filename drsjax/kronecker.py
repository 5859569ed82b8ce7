"""Kronecker products A ⊗ G of symmetric matrices, held and applied in their eigenbases."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array


class Factor(NamedTuple):
    """The positive semi-definite matrix U diag(values) Uᵀ + floor (I - U Uᵀ).

    Attributes:
        vectors: U, shaped (size, rank), with orthonormal columns.
        values: Their eigenvalues, shaped (rank,).
        floor: The one eigenvalue of all other directions. Unused at full rank.
    """

    vectors: Array
    values: Array
    floor: Array


def factorize(matrix: Array, rank: int | None = None) -> Factor:
    """Keeps the `rank` largest eigenpairs (all by default), and the mean of the other values."""
    values, vectors = jnp.linalg.eigh(matrix)
    values = jnp.maximum(values, 0)
    dropped = 0 if rank is None else max(len(values) - rank, 0)
    return Factor(vectors[:, dropped:], values[dropped:], values[:dropped].sum() / max(dropped, 1))


def dense(factor: Factor) -> Array:
    """The matrix that `factor` stands for."""
    vectors, values, floor = factor
    return (vectors * (values - floor)[None]) @ vectors.T + floor * jnp.eye(len(vectors))


def apply(function: Callable[[Array], Array], left: Factor, right: Factor, matrix: Array) -> Array:
    """Applies function(A ⊗ G) to `matrix`, where `function` maps eigenvalues.

    At full rank this is U [(Uᵀ M Q) * function(outer(a, b))] Qᵀ. The identity gives A M G.
    """
    chex.assert_shape(matrix, (len(left.vectors), len(right.vectors)))

    def apply_right(rows: Array, row_values: Array) -> Array:
        gains = function(row_values * right.values[None])
        if len(right.values) == len(right.vectors):
            return (rows @ right.vectors * gains) @ right.vectors.T
        rest = function(row_values * right.floor)
        return (rows @ right.vectors * (gains - rest)) @ right.vectors.T + rows * rest

    rows = left.vectors.T @ matrix
    kept = apply_right(rows, left.values[:, None])
    if len(left.values) == len(left.vectors):
        return left.vectors @ kept
    floor = jnp.reshape(left.floor, (1, 1))
    return left.vectors @ (kept - apply_right(rows, floor)) + apply_right(matrix, floor)
