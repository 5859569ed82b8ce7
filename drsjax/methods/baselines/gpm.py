"""`gpm`: gradient projection memory (Saha, Garg and Roy 2021).

With M a basis of a layer's inputs in the earlier tasks, its update U becomes U - M Mᵀ U.
"""

from dataclasses import dataclass

import jax.numpy as jnp

from drsjax.methods.base import Context, Method
from drsjax.methods.contract import Contract
from drsjax.methods.parts import subspace
from drsjax.settings import inherited


@dataclass(frozen=True)
class Settings(subspace.SubspaceSettings):
    slack: float = inherited(subspace.SubspaceSettings, "slack", 0.09)


def build(context: Context, settings: Settings) -> Method:
    return subspace.build(context, settings, jnp.ones_like)


CONTRACT = Contract(subspace.stays_outside, subspace.OFF)
