"""The base class of every agent."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import keras
import numpy as np
from typing_extensions import Self

from tfagents_lite.agents.core import assembly
from tfagents_lite.agents.core.training_envs import TrainingEnvs
from tfagents_lite.data.dataset import Dataset
from tfagents_lite.envs.steering import OBSERVATION_STATISTICS
from tfagents_lite.errors import SettingError
from tfagents_lite.policies.baseline.guided import AnyPolicy
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.policies.video import Video
from tfagents_lite.settings import checks, presets
from tfagents_lite.training import scoring
from tfagents_lite.training.acting import exporting
from tfagents_lite.training.hooks import Hooks, checked_callbacks
from tfagents_lite.training.interaction import Caller, Interaction
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.logged.imitation import Imitation
from tfagents_lite.training.logged.offline import offline_study
from tfagents_lite.training.loop import Training
from tfagents_lite.training.reporting.history import History
from tfagents_lite.training.rollouts import Rollouts
from tfagents_lite.training.runners import runner_for
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.simulators import AgentSimulator
from tfagents_lite.training.storage import saving

Location = str | os.PathLike[str]


class Agent(Algorithm):
    """Owns `fit`, `evaluate` and `save`. A subclass writes `build`, `choose` and `learn`.

    `env` is a Gymnasium id, a factory or class, an instance, a `VectorEnv`, a TensorFlow
    environment such as "tf/CartPole-v1", or an `External`.
    """

    _subclasses: ClassVar[dict[str, type[Agent]]] = {}

    def __init_subclass__(cls, include: Sequence[type] = ()) -> None:
        super().__init_subclass__(include)
        # Loading looks classes up here, and never imports a module that a file names.
        Agent._subclasses[cls.__name__] = cls

    def __init__(self, env: Any, *misplaced: NoReturn, **settings: Any) -> None:
        if misplaced:
            raise SettingError(
                f"Write {type(self).__name__}(env, gamma=...): the environment first, then "
                "keywords. The network follows from the spaces, so there is no policy to name."
            )
        self._runtime = runtime = assembly.assemble(self, env, settings)
        self._rollouts, self._caller = Rollouts(runtime, runner_for(runtime)), Caller(runtime)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("settings", ()):
            raise AttributeError(
                f"{name} is a setting of this agent. Use agent.configure({name}=...), or save it "
                f"and use tfl.load(path, {name}=...)."
            )
        super().__setattr__(name, value)

    @classmethod
    def from_preset(cls, env_id: str, **overrides: Any) -> Self:
        """An agent with tuned settings. `fit()` then trains for the preset's budget."""
        budget, settings, env = presets.require(cls.__name__, env_id, overrides)
        agent = cls(env, **settings)
        agent._runtime.recorder.budget = budget
        return agent

    @property
    def steps(self) -> int:
        """Environment steps trained so far, summed over environments."""
        return self._runtime.steps

    @property
    def history(self) -> History:
        """Everything since step 0, across `fit` calls, interruptions and loading."""
        if self._runtime.catch_up:
            self._runtime.catch_up()
        return self._runtime.recorder.history

    @property
    def envs(self) -> TrainingEnvs:
        """The training environments, with `call`, `get_attr` and `set_attr`."""
        return TrainingEnvs(self._runtime)

    def fit(
        self,
        steps: int | None = None,
        *,
        callbacks: Sequence[Hooks] = (),
        log_dir: Location | None = None,
        verbose: str | int = "auto",
    ) -> History:
        """Train for `steps` more steps, rounded up to whole rollouts. Returns this call's history.

        Without `steps`, it takes what is left of `budget`, or a preset's steps. `verbose` is 0 for
        silence, 1 for a progress bar, 2 for ten lines, or "auto".
        """
        if steps is None:
            steps = (
                max(self.budget - self.steps, 0) if self.budget else self._runtime.recorder.budget
            )
            if not steps:
                raise SettingError(
                    "fit needs a number of steps, unless the agent is from a preset or has some of "
                    "its budget left."
                )
        steps = checks.checked("steps", steps, checks.integer(0))
        options = checked_callbacks(callbacks), log_dir, verbose
        return Training(self._runtime, self._rollouts, steps, *options).run()

    def interact(
        self,
        *,
        callbacks: Sequence[Hooks] = (),
        log_dir: Location | None = None,
        verbose: str | int = "auto",
    ) -> Interaction:
        """Train inside a loop of your own, with `n_envs=1`. The arguments are those of `fit`.

        In `with agent.interact() as loop:`, `loop.reset(observation, info)` starts an episode, and
        `loop.step(observation, reward, terminated, truncated, info)` reports what the last action
        led to. Both return the next action, or None once the episode has ended.
        """
        return Interaction(self._caller, checked_callbacks(callbacks), log_dir, verbose)

    def imitate(
        self,
        dataset: Dataset,
        epochs: int = 10,
        *,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        validation_split: float = 0.1,
        fade_steps: int = 50_000,
        callbacks: Sequence[Hooks] = (),
        log_dir: Location | None = None,
        verbose: str | int = "auto",
    ) -> History:
        """Clone a data set's behaviour. `metrics["agreement"]` is on held-out episodes, by epoch.

        Online training then holds to the behaviour, less and less, for `fade_steps` steps.
        """
        options = fade_steps, self.configure, callbacks, log_dir, verbose
        study = Imitation(self._runtime, dataset, *options)
        return study.train(epochs, batch_size, learning_rate, validation_split)

    def fit_offline(
        self,
        dataset: Dataset,
        updates: int | None = None,
        *,
        conservatism: float = 1.0,
        validation_split: float = 0.1,
        fade_steps: int = 50_000,
        callbacks: Sequence[Hooks] = (),
        log_dir: Location | None = None,
        verbose: str | int = "auto",
    ) -> History:
        """Improve on a data set with no environment, among the actions that it took often enough.

        The agent ends with the weights whose values fit held-out episodes best. Without `updates`,
        it stops once those no longer improve. A higher `conservatism` wants more evidence for an
        action, and 0 wants none. `fade_steps` is as in `imitate`.
        """
        options = fade_steps, self.configure, callbacks, log_dir, verbose
        study = offline_study(self._runtime, dataset, *options)
        return study.train(updates, conservatism, validation_split)

    def configure(self, **settings: Any) -> None:
        """Change settings that shape nothing, from a callback too. All that was learnt is kept.

        Numbers and schedules change at once. Another kind of change may compile for some seconds.
        """
        assembly.configure(self._runtime, settings)

    def evaluate(
        self,
        env: Any = None,
        *,
        episodes: int | None = None,
        seed: int | None = None,
        explore: bool = False,
        max_steps: int | None = None,
        info_keys: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
        wrappers: Any = None,
        opponent: Any = None,
        cases: Any = None,
        limits: Mapping[str, float] | None = None,
    ) -> Evaluation:
        """Play whole episodes, by default on a copy of a live training environment.

        An episode is cut after `max_steps`: by default 30,000, or the time limit if that is longer.
        `info_keys` and `wrappers` default to the settings, and without `env` so does `env_kwargs`.
        In a turn-based game, the agent takes each seat in turn against `opponent`: "random", an
        agent or any policy. It plays 10 `episodes`, or one for each dict in `cases`, which `reset`
        gets as `options`. `limits` are as in `tfl.evaluate`, and by default the agent's.
        """
        return scoring.score(
            self._runtime,
            self.policy(explore),
            env,
            episodes=episodes,
            seed=seed,
            max_steps=max_steps,
            info_keys=info_keys,
            env_kwargs=env_kwargs,
            wrappers=wrappers,
            opponent=opponent,
            cases=cases,
            limits=limits,
            checks_health=not explore,
        )

    def act(self, observation: Any, *, action_mask: Any = None, explore: bool = False) -> Any:
        """One member of the action space for one observation."""
        return self._forgetful_policy(explore)(observation, action_mask=action_mask)

    def act_batch(
        self, observations: Any, *, action_masks: Any = None, explore: bool = False
    ) -> Any:
        """What `act` gives for each row of a vector environment's observations, for its `step`."""
        return self._forgetful_policy(explore).act_batch(observations, action_masks=action_masks)

    def policy(self, explore: bool = False) -> AnyPolicy:
        """The policy as it is now, frozen: a callable like `act` with memory and `reset()`."""
        return self._runtime.emitter.policy(bool(explore), self._runtime.generator)

    def value(self, observation: Any, *, action_mask: Any = None) -> float:
        """The expected discounted return, in the environment's reward units."""
        return float(self._view("value", observation, action_mask))

    def inspected(self, name: str, observation: Any) -> np.ndarray:
        """For one observation, whatever else the algorithm's `inspect` offers under `name`."""
        return self._view(name, observation, None)

    def q_values(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """One value per action, legal or not, in the environment's reward units."""
        return self._view("q_values", observation, action_mask)

    def action_probabilities(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """The exploring policy's probabilities of the discrete options."""
        return self._view("action_probabilities", observation, action_mask, need_mask=True)

    def value_batch(self, observations: Any, *, action_masks: Any = None) -> np.ndarray:
        """`value` for each row of what `act_batch` takes."""
        return self._views("value", observations, action_masks)

    def q_values_batch(self, observations: Any, *, action_masks: Any = None) -> np.ndarray:
        """`q_values` for each row. Where a set has fewer items than the largest, NaN follows."""
        return self._views("q_values", observations, action_masks)

    def action_probabilities_batch(
        self, observations: Any, *, action_masks: Any = None
    ) -> np.ndarray:
        """`action_probabilities` for each row, padded as in `q_values_batch`."""
        return self._views("action_probabilities", observations, action_masks, need_mask=True)

    def save(self, path: Location, *, replay: bool = True) -> None:
        """Write all training state to one file, atomically. `tfl.load` reads it.

        `replay=False` leaves out replay and an unfinished rollout, for a small file.
        """
        saving.save(self._runtime, path, replay)

    def load(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Refused: in other libraries this call silently leaves the agent untrained."""
        raise SettingError("Loading makes a new agent: write agent = tfl.load(path).")

    def export(
        self, path: Location, *, explore: bool = False, max_items: int | None = None
    ) -> None:
        """Write the policy as a `.tflite` or `.onnx` file or, for any other path, a SavedModel.

        `max_items` is the most rows that it takes in a set: by default at least 256.
        """
        runtime, emitter = self._runtime, self._runtime.emitter
        subject = runtime.acting.choosing, emitter.values(), runtime.recorder.learnt_from
        trust_region, sample = emitter.trust_region(emitter.weights()), runtime.describe_rule()
        baseline = sample and {"trust_region": trust_region, "sample": sample}
        exporting.export(*subject, path, bool(explore), max_items, baseline)
        if OBSERVATION_STATISTICS in self._runtime.maker.statistics_names:
            self._runtime.warn(
                "An exported policy needs observations that have passed NormalizeObservation.",
                "For one that takes raw ones, train without that wrapper: the agent normalises.",
            )

    def record(
        self,
        path: Location,
        env: Any = None,
        *,
        episodes: int | None = None,
        seed: int | None = None,
        max_steps: int = 1000,
        explore: bool = False,
        cases: Any = None,
    ) -> Video:
        """Film the policy into a `.gif` or `.mp4`. The result plays inline in a notebook."""
        policy = self.policy(explore)
        return scoring.film(self._runtime, policy, path, env, episodes, seed, max_steps, cases)

    def trunk(self) -> keras.Model:
        """A copy of the policy's trunk, with today's observation statistics built in.

        Give it to another agent as its `network`.
        """
        context = self.part_context
        return context.blueprint.copy_trunk(context.encoder, self._runtime.emitter.values())

    def summary(self) -> None:
        """Print the spaces, the weights and every setting."""
        codec, width = self._runtime.codec, max(map(len, self.settings))
        print(f"{self!r}\nobservations: {codec.observation_space}\nactions: {codec.actions.space}")
        print(f"action masks: {codec.mask_source or 'none'}")
        print(f"weights: {self.network.count_params():,}")
        for weight in self.network.weights:
            print(f"  {'/'.join(weight.path.split('/')[-2:]):<36} {tuple(weight.shape)}")
        print("settings (* differs from the default):")
        for name, value in self.settings.items():
            print(f"  {name:<{width}} {'*' if self._is_changed(name) else ' '} {value!r}")

    def close(self) -> None:
        """Stop workers and close the environments that the agent made. `fit` reopens them."""
        self._runtime.source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("An agent cannot be pickled or copied; use agent.save and tfl.load.")

    def __repr__(self) -> str:
        if "settings" not in vars(self):
            return f"{type(self).__name__}(not built)"
        changed = "".join(
            f", {name}={_brief(value)}"
            for name, value in self.settings.items()
            if self._is_changed(name) and (name, value) != ("learning_rate", None)
        )
        return (
            f"{type(self).__name__}({self._runtime.maker.name!r}{changed}) at step {self.steps:,}"
        )

    def _forgetful_policy(self, explore: bool) -> AnyPolicy:
        rule, is_noise = self._runtime.rule, self.part_context.blueprint.state_is_noise
        if (self.state_size and (explore or not is_noise)) or (rule and rule.has_memory):
            self._runtime.warn(
                "act() treats every observation as the first of an episode.",
                "This agent has memory: play with policy = agent.policy().",
            )
        return self.policy(explore)

    def _view(self, name: str, observation: Any, mask: Any, need_mask: bool = False) -> np.ndarray:
        emitter = self._runtime.emitter
        return emitter.views.one(name, emitter.viewed_weights(), observation, mask, need_mask)

    def _views(self, name: str, batch: Any, masks: Any, need_mask: bool = False) -> np.ndarray:
        emitter = self._runtime.emitter
        return emitter.views.batch(name, emitter.viewed_weights(), batch, masks, need_mask)

    def _simulator(self, env: Any, env_kwargs: Any = None, wrappers: Any = None) -> Simulator:
        return AgentSimulator(self._runtime, self._runtime.maker.variant(env, env_kwargs, wrappers))

    def _is_changed(self, name: str) -> bool:
        return bool(self.settings[name] != self.declared[name].default)


def runtime_of(agent: Agent) -> Runtime:
    """The machinery behind an agent, for the package's own use."""
    return agent._runtime


def subclass_named(name: str) -> type[Agent] | None:
    return Agent._subclasses.get(name)


def _brief(value: Any) -> str:
    return value.name if isinstance(value, keras.Layer | keras.Optimizer) else repr(value)
