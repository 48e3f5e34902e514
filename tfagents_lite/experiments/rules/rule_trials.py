"""Whole episodes of a rule's candidates, within a budget, whatever the candidates do."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfagents_lite.envs.batches import EnvBatch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.rules.rule_space import Parameters, RuleSpace
from tfagents_lite.experiments.running.spending import NOTHING, Alarm, Budget, Overspent
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.playing import play
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator

# A trial is taken to be stuck once it has used both this share of the whole budget, and so many
# times what was expected of it.
STUCK_SHARE, STUCK_FACTOR = 0.1, 5
FIRST_SHARE = 0.25  # in place of those, for the first trial
CLOSING_EPISODES, CLOSING_SECONDS = 200, 5.0  # the most that is still spent after Ctrl-C


class Trials(contextlib.ExitStack):
    """Plays candidates on one environment, which stays open until this is left."""

    def __init__(
        self, space: RuleSpace, maker: EnvMaker, like: Episodes, budget: Budget, began: float
    ) -> None:
        super().__init__()
        self._space, self._like, self._began = space, like, began
        maker = maker.in_gymnasium()  # as a TensorFlow batch, each trial would trace it anew
        self._simulator = _Opened(maker, self.enter_context(Simulator(maker).open()))
        self._seats = maker.players
        self._blocks, self._steps = itertools.count(), 0
        self._stuck: set[str] = set()  # too slow to try again
        self.budget, self.is_stopped = budget, False
        self.episode_cost: Budget | None = None  # of late
        self.failures: list[tuple[Parameters, Exception]] = []

    @property
    def spent(self) -> Budget:
        return Budget(self._steps, time.monotonic() - self._began)

    def affordable(self, until: Budget) -> float:
        """How many more episodes can be played before `until` is spent."""
        return (until - self.spent).affords(self.episode_cost) if self.episode_cost else 0.0

    def fresh(self, count: float) -> Episodes:
        """About so many episodes that nobody has played, with each seat of a game equally often."""
        whole = self._seats * max(int(count / self._seats), 1)
        seed = [*self._like.seed, next(self._blocks)]
        return dataclasses.replace(self._like, count=whole, seed=seed, info_keys=None, cases=None)

    def score(self, parameters: Parameters, episodes: Episodes, until: Budget) -> Evaluation | None:
        """None if the candidate raises or is stuck. Raises `Overspent` once `until` is spent.

        So does a first Ctrl-C, which leaves only enough of the budget to check the result.
        """
        if repr(parameters) in self._stuck:
            return None
        before = self.spent
        patience = self._patience(episodes.count)
        deadline = until.within(before + patience)
        try:
            with Alarm(deadline.seconds - before.seconds).armed():
                policy = _Metered(self._space.policy(parameters), lambda: self._step(deadline))
                score = play(policy, self._simulator, episodes)
        except Overspent:
            if not self._has_reached(before + patience):
                raise
            self._stuck.add(repr(parameters))
            self.failures.append((parameters, _unfinished(self.spent - before)))
            return None
        except KeyboardInterrupt:
            if self.is_stopped or not self.episode_cost:
                raise
            closing = (self.episode_cost * CLOSING_EPISODES).within(Budget(seconds=CLOSING_SECONDS))
            self.budget, self.is_stopped = self.budget.within(self.spent + closing), True
            raise Overspent from None
        except Exception as error:
            self.failures.append((parameters, error))
            return None
        cost = (self.spent - before) * (1 / episodes.count)
        self.episode_cost = (self.episode_cost or cost) * 0.8 + cost * 0.2
        return score

    def _patience(self, episodes: int) -> Budget:
        is_first = not (self.episode_cost or self.failures)
        share = self.budget * (FIRST_SHARE if is_first else STUCK_SHARE)
        usual = (self.episode_cost or NOTHING) * (STUCK_FACTOR * episodes)
        return Budget(max(share.steps, usual.steps), max(share.seconds, usual.seconds))

    def _step(self, deadline: Budget) -> None:
        if self._has_reached(deadline):
            raise Overspent
        self._steps += 1

    def _has_reached(self, deadline: Budget) -> bool:
        seconds = time.monotonic() - self._began
        return self._steps + 1 > deadline.steps or seconds >= deadline.seconds


def _unfinished(spent: Budget) -> SettingError:
    return SettingError(
        f"The rule had not finished its episodes after {spent.steps:,} steps and "
        f"{spent.seconds:.3g} seconds. Raise the budget, or give the environment a time limit."
    )


class _Opened(Simulator):
    def __init__(self, maker: EnvMaker, envs: EnvBatch) -> None:
        super().__init__(maker)
        self._envs = envs

    @contextlib.contextmanager
    def open(self, render: bool = False) -> Iterator[EnvBatch]:
        yield self._envs


class _Metered:
    """A policy that reports each decision, as do its copies. The player sees its signature."""

    def __init__(self, policy: Any, report: Callable[[], None]) -> None:
        if not callable(policy):
            raise SettingError(
                f"{type(policy).__name__} needs a method __call__(self, observation)."
            )
        self.__wrapped__, self._report = policy, report
        if hasattr(policy, "reset"):
            self.reset = policy.reset

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._report()
        return self.__wrapped__(*arguments, **keywords)
