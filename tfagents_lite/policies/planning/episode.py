"""One episode's decisions: which search each gets, and what is kept between them."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import VectorEnv

from tfagents_lite.envs.players import games
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import Error, SettingError
from tfagents_lite.policies.planning import halving, sequences
from tfagents_lite.policies.planning.answers import Answers
from tfagents_lite.policies.planning.budget import Allowance
from tfagents_lite.policies.planning.futures import Futures, futures_of, require_permission
from tfagents_lite.policies.planning.games import search
from tfagents_lite.policies.planning.guides import guide_for
from tfagents_lite.policies.planning.options import Options
from tfagents_lite.policies.planning.rollouts import Decision, Lookahead
from tfagents_lite.policies.planning.simulators import GymnasiumPresent, Listed, Present
from tfagents_lite.policies.players import own_action

if TYPE_CHECKING:
    from tfagents_lite.envs.as_gymnasium import Copies
    from tfagents_lite.policies.planning.tensors import TensorSimulator


@dataclasses.dataclass
class Method:
    """A planner's arguments, and what it has compiled."""

    policy: Any  # `playable`
    simulations: int | None
    seconds: float | None
    horizon: int
    fully_observed: bool
    compiled: TensorSimulator | None = None

    def require_plannable(self, env: Any) -> None:
        if isinstance(env, TensorFlowEnv):
            raise SettingError(
                "A TensorFlowEnv has no present state. Step env.as_gymnasium(), and pass that."
            )
        if batch := tensor_batch_in(env):
            require_permission(batch.env, self.fully_observed, "resample(self, state, random)")
            return
        if isinstance(env, VectorEnv) or games.kind_of(env) == games.PARALLEL:
            raise SettingError(
                "A planner needs one Gymnasium environment, a TensorFlow environment or a "
                f"turn-based game, and {type(env).__name__} takes several actions at once."
            )
        if isinstance(env, type) or not (hasattr(env, "step") and hasattr(env, "action_space")):
            raise SettingError(
                f"planner.act(env, observation) needs the environment itself; got {env!r:.80}."
            )
        require_permission(env, self.fully_observed)


class Episode:
    def __init__(
        self, method: Method, env: Any, generator: np.random.Generator, answers: Answers
    ) -> None:
        self._method, self._generator, self._answers = method, generator, answers
        spaces: Any = batch.env if (batch := tensor_batch_in(env)) else env
        if games.kind_of(env):
            observations, actions = games.shared_spaces(env)
            spaces = types.SimpleNamespace(observation_space=observations, action_space=actions)
        self._guide = guide_for(method.policy, spaces, generator)
        self._options, self._memory = Options(spaces, generator), self._guide.blank()
        self._plan, self._lessons = sequences.ActionPlan(), search.GameFacts()
        self._budget: Allowance | None = None
        self._shares_arrays = True

    def decide(self, env: Any, observation: Any, mask: Any, copy: int = 0) -> Any:
        """`copy` is the place in a batch of TensorFlow environments."""
        method, guide, before = self._method, self._guide, self._memory
        self._budget = Allowance(method.simulations, method.seconds, self._budget)
        (action,), after = guide.act(Listed([(observation, mask)]), guide.branched(before))
        means = guide, self._options, self._budget, method.horizon, self._generator
        decision = Decision(observation, mask, action, before, after, *means)
        if batch := tensor_batch_in(env):
            action = self._alone(decision, self._tensor_present(batch, copy))
        elif games.kind_of(env):
            action = self._on_copies(env, lambda x: search.choose(decision, x, env, self._lessons))
        else:
            has_mask = mask is not None
            action = self._on_copies(
                env, lambda futures: self._alone(decision, GymnasiumPresent(futures, has_mask))
            )
        self._memory = after
        return own_action(action)

    def _alone(self, decision: Decision, present: Present) -> Any:
        rollouts = Lookahead(decision, present)
        if not self._lessons.has_chance:
            with contextlib.suppress(sequences.Chance):
                action, self._plan = sequences.choose(rollouts, self._plan)
                return action
            self._lessons.has_chance = True
        return halving.choose(rollouts)

    def _on_copies(self, env: Any, choose: Callable[[Futures], Any]) -> Any:
        seed = int(self._generator.integers(2**62))
        with futures_of(env, seed, self._shares_arrays) as futures:
            try:
                return choose(futures)
            except Exception as error:
                # Libraries differ in what they raise at a write to a read-only array.
                if isinstance(error, Error) or not futures.shared:
                    raise
        self._shares_arrays = False
        return self._on_copies(env, choose)

    def _tensor_present(self, batch: Copies, copy: int) -> Present:
        from tfagents_lite.policies.planning import tensors  # which imports TensorFlow

        simulator = self._method.compiled
        if not simulator or simulator.key != simulator.key_for(batch.env):
            simulator = self._method.compiled = tensors.TensorSimulator(batch.env)
        if batch.state is None:
            raise SettingError("Call the environment's reset before planner.act.")
        state = tensors.one_state(batch.state, copy)
        return tensors.TensorPresent(simulator, state, batch.elapsed, self._answers)


def tensor_batch_in(env: Any) -> Copies | None:
    """There can be none unless its module, which needs TensorFlow, has been imported."""
    if (module := sys.modules.get("tfagents_lite.envs.as_gymnasium")) is None:
        return None
    env = env.copies if isinstance(env, module.GymnasiumView) else env
    return env if isinstance(env, module.Copies) else None
