"""What the problems share: a rule, an optimum, and one way to score a policy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium

import tfagents_lite as tfl

Policy = Callable[..., Any]  # of an observation, and the keyword `action_mask`
Score = dict[str, float]  # an episode's mean "return", and its mean "cost" under a limit


class Problem(gymnasium.Env):
    """An episode's luck follows from its seed alone, so every policy meets the same instance."""

    limit: ClassVar[float | None] = None  # on the mean of an episode's sum of info["cost"]

    def rule(self, observation: Any, action_mask: Any = None) -> Any:
        """What a practitioner would do. Its constants were tuned on seeds below 2,000."""
        raise NotImplementedError

    @property
    def plain_rule(self) -> Policy:
        """What a user starts from, where `rule` takes a specialist."""
        return self.rule

    def best(self, seeds: Sequence[int]) -> Score:
        """The optimum on these episodes, a bound on it, or else the best known policy's score."""
        raise NotImplementedError

    def resample(self) -> None:
        """Redraw from `np_random` all that was drawn and that the decision maker cannot know."""
        raise NotImplementedError

    def score(self, policy: Policy, seeds: Sequence[int]) -> Score:
        earned = cost = 0.0
        act = functools.partial(policy.act, self) if isinstance(policy, tfl.Planner) else policy
        for seed in seeds:
            (observation, info), is_over = self.reset(seed=seed), False
            if hasattr(policy, "reset"):
                policy.reset()
            while not is_over:
                action = act(observation, action_mask=info.get("action_mask"))
                observation, reward, terminated, truncated, info = self.step(action)
                is_over = terminated or truncated
                earned, cost = earned + reward, cost + info.get("cost", 0.0)
        costs = {} if self.limit is None else {"cost": float(cost) / len(seeds)}
        return {"return": float(earned) / len(seeds), **costs}


class SetProblem(Problem):
    """Each action picks one item of `field`. An episode has `size` items, or any of `sizes`."""

    field: ClassVar[str]
    sizes: ClassVar[range]

    def __init__(self, size: int | None = None) -> None:
        self.size = size

    @functools.cached_property
    def action_space(self) -> gymnasium.Space:
        return tfl.spaces.Pick(self.field)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.draw(self.size or int(self.np_random.integers(self.sizes.start, self.sizes.stop)))
        return self.look()

    def best(self, seeds: Sequence[int]) -> Score:
        total = 0.0
        for seed in seeds:
            self.reset(seed=seed)
            total += self.optimum()
        return {"return": float(total) / len(seeds)}

    def resample(self) -> None:
        """The whole instance is in view."""

    def draw(self, size: int) -> None:
        """Make a new instance."""
        raise NotImplementedError

    def look(self) -> tuple[Any, dict[str, Any]]:
        """The observation and the info."""
        raise NotImplementedError

    def optimum(self) -> float:
        """The highest return of the instance that was just drawn."""
        raise NotImplementedError
