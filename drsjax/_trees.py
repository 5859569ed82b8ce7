"""Questions about pytrees that the proxes, the optimiser and the Fisher all ask."""

import jax
import jax.numpy as jnp
import optax


def is_masked(node: object) -> bool:
    """Whether `optax.partition` or `optax.masked` has hidden this branch."""
    return isinstance(node, optax.MaskedNode)


def require_real(what: str, *trees: object) -> None:
    if any(map(jnp.iscomplexobj, jax.tree.leaves(trees))):
        raise TypeError(f"{what} must be real, not complex")
