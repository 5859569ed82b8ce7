"""The paper's model behind plain functions. Only this package imports Flax."""

from drsjax.models.encoders import ENCODERS, register_encoder
from drsjax.models.network import SHARED_HEAD, Model, Output, Params, build, head_logits

__all__ = [
    "ENCODERS",
    "SHARED_HEAD",
    "Model",
    "Output",
    "Params",
    "build",
    "head_logits",
    "register_encoder",
]
