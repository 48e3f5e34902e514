"""Small PettingZoo games whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Nim(AECEnv):
    """Take 1 to 3 stones; the last one wins. Each move pays every other player `tip` a stone."""

    metadata = {"name": "nim"}

    def __init__(self, players=2, stones=None, tip=0.0, render_mode=None):
        self.possible_agents = list("abc"[:players])
        self.stones, self.tip, self.render_mode = stones, tip, render_mode
        self.generator, self.log = np.random.default_rng(0), []

    def observation_space(self, agent):
        return spaces.Discrete(12)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.generator = self.generator if seed is None else np.random.default_rng(seed)
        self.pile = self.stones or int(self.generator.integers(1, 12))
        self.agents, self.agent_selection = self.possible_agents[:], "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, value) for value in (0.0, 0.0, False, False)
        )
        self.infos = {agent: self._info() for agent in self.agents}

    def observe(self, agent):
        return self.pile

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.pile, "an illegal move"
        self.log.append((mover, self.pile, int(action)))
        self.pile -= int(action) + 1
        end = float(not self.pile)
        self.rewards = {
            a: end if a == mover else self.tip * (action + 1) - end for a in self.agents
        }
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, not self.pile)
        self.infos = {agent: self._info() for agent in self.agents}
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]

    def render(self):
        return np.full((4, 4, 3), 20 * self.pile, np.uint8)

    def _info(self):
        return {"action_mask": np.arange(3) < self.pile, "pile": self.pile}


def perfect_nim(pile):
    return max(pile % 4, 1) - 1


class Relay(AECEnv):
    """After three moves, a is out and c joins. Eight moves end the time. Action 1 earns 1."""

    metadata = {"name": "relay"}
    possible_agents = list("abc")

    def observation_space(self, agent):
        return spaces.Box(0, 8, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [], "a"
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        self._join("a")
        self._join("b")

    def observe(self, agent):
        return np.float32([self.time])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self.time += 1
        self.rewards = {agent: int(action) * (agent == mover) for agent in self.agents}
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()
        if self.time == 3:
            self.terminations["a"] = True
            self._join("c")
        self.truncations = dict.fromkeys(self.agents, self.time == 8)
        self.agent_selection = "ababcbcbc"[self.time]
        self._deads_step_first()

    def _join(self, agent):
        self.agents.append(agent)
        self.rewards[agent], self._cumulative_rewards[agent], self.infos[agent] = 0, 0, {}
        self.terminations[agent] = self.truncations[agent] = False


class Shifts(ParallelEnv):
    """Players come and go by a timetable, see the time, and earn their wage for action 1."""

    metadata = {"name": "shifts"}
    possible_agents = ["early", "late", "twice"]
    TIMES = {"early": (0, 1), "late": (2, 3, 4), "twice": (0, 3, 4)}
    WAGES = {"early": 1, "late": 10, "twice": 100}

    def __init__(self, continuous=False, render_mode=None):
        self.continuous, self.render_mode, self.bonus = continuous, render_mode, 0

    def observation_space(self, agent):
        return spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "twice"]
        return self._by_player(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.time += 1
        self.agents = [agent for agent, times in self.TIMES.items() if self.time in times]
        observations, infos = self._by_player({*actions, *self.agents})
        rewards = {a: self.WAGES[a] * np.sum(actions[a]) + self.bonus for a in actions}
        terminations = {a: a not in self.agents and self.time < 5 for a in observations}
        return observations, rewards, terminations, dict.fromkeys(actions, self.time == 5), infos

    def render(self):
        return np.full((4, 4, 3), 20 * self.time, np.uint8)

    def _by_player(self, agents):
        infos = {a: {"time": self.time} for a in agents}
        if not self.continuous:
            infos = {a: {**info, "action_mask": [1, 1]} for a, info in infos.items()}
        return {a: np.float32([self.time]) for a in agents}, infos
