"""Keras models and layers."""

from tfagents_lite.networks.planes import PlaneEncoder
from tfagents_lite.networks.sets import PerItem, Pool

__all__ = ["PerItem", "PlaneEncoder", "Pool"]
