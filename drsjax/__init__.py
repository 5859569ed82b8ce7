"""Replay-free continual learning by Douglas-Rachford splitting."""

from drsjax import divergence, prox, splitting

__all__ = ["divergence", "prox", "splitting"]
