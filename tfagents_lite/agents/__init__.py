"""One file per algorithm, and the base classes that the families share."""

from tfagents_lite.agents.a2c import A2C
from tfagents_lite.agents.dqn import DQN
from tfagents_lite.agents.gaussian_q import GaussianQ
from tfagents_lite.agents.nstep_q import NStepQ
from tfagents_lite.agents.ppo import PPO
from tfagents_lite.agents.sac import SAC

__all__ = ["A2C", "DQN", "PPO", "SAC", "GaussianQ", "NStepQ"]
