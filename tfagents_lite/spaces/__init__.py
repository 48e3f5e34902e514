"""How observations and actions become arrays, and spaces for sets and map-like games."""

from tfagents_lite.spaces.declared import CompositeAction, FeaturePlanes, Pick, Position

__all__ = ["CompositeAction", "FeaturePlanes", "Pick", "Position"]
