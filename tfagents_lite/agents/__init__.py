"""One file per algorithm, each written with public names alone."""

from tfagents_lite.agents.a2c import A2C
from tfagents_lite.agents.core.loading import load as load  # it finds the classes defined above
from tfagents_lite.agents.dqn import DQN
from tfagents_lite.agents.gaussian_q import GaussianQ
from tfagents_lite.agents.nstep_q import NStepQ
from tfagents_lite.agents.ppo import PPO
from tfagents_lite.agents.sac import SAC
from tfagents_lite.agents.shac import SHAC
from tfagents_lite.agents.td3 import TD3

__all__ = ["A2C", "DQN", "PPO", "SAC", "SHAC", "TD3", "GaussianQ", "NStepQ"]
