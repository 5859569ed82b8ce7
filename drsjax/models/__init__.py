"""The paper's model behind plain functions. Only this package imports Flax."""

from drsjax.models.network import Model, Output, Params, build, head_logits

__all__ = ["Model", "Output", "Params", "build", "head_logits"]
