"""The stateful pieces that agents are built from, the built-in ones and yours."""

from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts.delay import OneStepDelay
from tfagents_lite.parts.exploration import ActionNoise, EpsilonGreedy
from tfagents_lite.parts.memory import Memory
from tfagents_lite.parts.models.environment import EnvironmentModel
from tfagents_lite.parts.models.learnt import LearntModel
from tfagents_lite.parts.models.model import Model
from tfagents_lite.parts.normalizers import Moments
from tfagents_lite.parts.part import Part
from tfagents_lite.parts.policy_gradient.actor_critic import ActorCritic
from tfagents_lite.parts.policy_gradient.saturation import Saturation
from tfagents_lite.parts.replay.batch import Batch
from tfagents_lite.parts.replay.replay import Replay
from tfagents_lite.parts.replay.sequences import Sequences
from tfagents_lite.parts.target import Target
from tfagents_lite.parts.updater import PolicyScale, Updater
from tfagents_lite.parts.values import Quantiles, Returns, ValueScale
from tfagents_lite.spaces.tensors import Observations

__all__ = [
    "ActionNoise", "ActorCritic", "Batch", "EnvironmentModel", "EpsilonGreedy", "LearntModel",
    "Memory", "Metrics", "Model", "Moments", "Observations", "OneStepDelay", "Part", "PolicyScale",
    "Quantiles", "Replay", "Returns", "Saturation", "Sequences", "Target", "Updater", "ValueScale",
]  # fmt: skip
