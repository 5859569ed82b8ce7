"""`sgp`: scaled gradient projection (Saha and Roy 2023).

It is `gpm` with U - M diag(lambda) Mᵀ U, so that weak directions stay partly free. With sigma a
task's root energy along each column of M, the task adds to lambda, up to 1:

    (stiffness + 1) sigma / (stiffness sigma + max sigma)
"""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.parts import subspace
from drsjax.settings import NON_NEGATIVE, setting


@dataclass(frozen=True)
class Settings(subspace.SubspaceSettings):
    stiffness: float = setting(
        10.0, "alpha; the higher, the nearer to `gpm`.", NON_NEGATIVE, traced=True, search=5
    )


def share(stiffness: float, sizes: Float[Array, " columns"]) -> Float[Array, " columns"]:
    return (stiffness + 1) * sizes / jnp.maximum(stiffness * sizes + sizes.max(), 1e-30)


def build(context: Context, settings: Settings) -> Method:
    return subspace.build(context, settings, partial(share, settings.stiffness))


CONTRACT = Contract(subspace.stays_outside, subspace.OFF)
