"""The paper's model behind plain functions. Only this package imports Flax."""

from drsjax._registry import ENCODERS
from drsjax.models.encoders import register_encoder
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
