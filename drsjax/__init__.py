"""Replay-free continual learning by Douglas-Rachford splitting."""

from drsjax import divergence, kronecker, prox, splitting

__all__ = ["divergence", "kronecker", "prox", "splitting"]
