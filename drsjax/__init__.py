"""Replay-free continual learning by Douglas-Rachford splitting."""

from drsjax import divergence, kronecker, optimizers, prox, splitting

__all__ = ["divergence", "kronecker", "optimizers", "prox", "splitting"]
