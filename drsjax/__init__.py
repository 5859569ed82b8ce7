"""Replay-free continual learning by Douglas-Rachford splitting."""

import importlib
from types import ModuleType

__version__ = "0.11.0"
__all__ = ["divergence", "kronecker", "optimizers", "prox", "splitting"]


def __getattr__(name: str) -> ModuleType:
    """Imports a module of `__all__` when it is first used, so that the command needs no JAX yet."""
    if name not in __all__:
        raise AttributeError(f"module 'drsjax' has no attribute {name!r}")
    return importlib.import_module(f"drsjax.{name}")
