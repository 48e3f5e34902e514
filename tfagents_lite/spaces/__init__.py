"""How observations and actions become arrays, and spaces for map-like games."""

from tfagents_lite.spaces.declared import CompositeAction, FeaturePlanes, Position

__all__ = ["CompositeAction", "FeaturePlanes", "Position"]
