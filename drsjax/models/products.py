"""Matrix products that take `jax.default_matmul_precision("bfloat16")` at its word.

Under that setting XLA still multiplies in float32 on a CPU, and in TF32 on a GPU. These round their
inputs to bfloat16, in the gradients too, and add up in float32.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def in_bfloat16() -> bool:
    return jax.config.values["jax_default_matmul_precision"] == "bfloat16"


def _product(a: Array, b: Array) -> Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _gradients(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    a, b = inputs
    return _product(gradient, b.T), _product(a.T, gradient)


_rounded = jax.custom_vjp(_product)
_rounded.defvjp(lambda a, b: (_product(a, b), (a, b)), _gradients)


def matmul(a: Float[Array, "*rows k"], b: Float[Array, "k n"]) -> Float[Array, "*rows n"]:
    if not in_bfloat16():
        return a @ b
    return _rounded(a.reshape(-1, len(b)), b).reshape(*a.shape[:-1], -1)
