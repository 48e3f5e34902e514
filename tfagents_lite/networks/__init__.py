"""Keras models and layers."""

from tfagents_lite.networks.planes import PlaneEncoder

__all__ = ["PlaneEncoder"]
