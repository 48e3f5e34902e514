"""Trying an agent's policies on its task: under limits as it trains, and before one ships."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.players import games
from tfagents_lite.errors import EnvError, TrainingWarning, callers_level
from tfagents_lite.evidence import TOLERANCE, allowance, judge_limit, significant
from tfagents_lite.policies.episodes import MAX_TENSOR_COPIES, Episodes
from tfagents_lite.policies.playing import play
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.system import seeding
from tfagents_lite.training.controllers.shipping import FEWEST, MEMORY, Shipping, Trial
from tfagents_lite.training.controllers.trust_region import TRUST_REGION, Record
from tfagents_lite.training.reporting.history import INFO_PREFIX, tables
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.simulators import AgentSimulator, aside_from_training

ENOUGH, MOST = 64, 4096  # episodes of a trial
# The most episodes that trials play for each one of training: as it goes, and at its end.
TRIAL_SHARE, FINAL_SHARE = 0.5, 0.25
# Against a baseline: a trial's episodes for each one of training, and at most; the standard errors
# by which new weights must win.
RULE_SHARE, MOST_AGAINST_RULE, PROOF = 1 / 8, 128, 2.0
OVER_LIMITS = "The agent is over its limits."
UNPROVEN = "Too few episodes show that the agent keeps its limits."


def known_costs(runtime: Runtime) -> set[str]:
    """Those of the agent's limits that training has seen in `info`."""
    episodes = tables(runtime.recorder.history)["episodes"]
    columns = {key: episodes.column(INFO_PREFIX + key, -MOST) for key in runtime.context.cost_keys}
    return {key for key, values in columns.items() if not np.isnan(values).all()}


def from_training(runtime: Runtime, first_episode: int) -> Trial:
    """Training's own episodes, from this one on."""
    episodes, keys = tables(runtime.recorder.history)["episodes"], runtime.context.cost_keys
    for key in sorted({*keys} - known_costs(runtime)):
        raise EnvError(
            f"limits names {key!r}, which never appeared in info. Check the spelling, and give "
            "the cost at every step, even if it is 0."
        )
    costs = {key: np.nan_to_num(episodes.column(INFO_PREFIX + key, first_episode)) for key in keys}
    return Trial(runtime.steps, episodes.column("return", first_episode).copy(), costs)


def during_training(runtime: Runtime, weights: np.ndarray, trained: Trial) -> Trial:
    """Every such trial plays the same episodes, and more of them as the run goes on."""
    count = min(_needed(trained, runtime.agent.limits or {}), TRIAL_SHARE * len(trained.returns))
    return _play(runtime, AgentSimulator(runtime, runtime.maker), weights, count, [1])


def record(runtime: Runtime, since: int) -> Record:
    """Training's episodes with a baseline: the rule's latest, and the agent's after that step."""
    episodes = tables(runtime.recorder.history)["episodes"]
    if not len(episodes):
        return Record(np.zeros(0), np.zeros(0))
    returns, radii, ends = (
        episodes.column(name, -MOST) for name in ("return", INFO_PREFIX + TRUST_REGION, "steps")
    )
    return Record.of(returns, radii, ends > since)


def against_rule(runtime: Runtime, shipping: Shipping, has_simulator: bool) -> np.ndarray:
    """The average if it beats the baseline, or else the best so far, unless the rule beats that."""
    emitter, limits, new = runtime.emitter, runtime.agent.limits or {}, shipping.average
    assert new is not None
    rule = emitter.as_rule(new)
    old = (
        shipping.best if shipping.best is not None and emitter.trust_region(shipping.best) else rule
    )
    if not (emitter.trust_region(new) and has_simulator and aside_from_training(runtime)):
        recent = record(runtime, int(shipping.sampled * (1 - MEMORY)))
        return {1: new, 0: old, -1: rule}[recent.verdict()]
    ends = tables(runtime.recorder.history)["episodes"].column("steps")
    count = min(RULE_SHARE * np.searchsorted(ends, shipping.sampled, "right"), MOST_AGAINST_RULE)

    def tried(weights: np.ndarray) -> Trial:
        return _aside(runtime, weights, count, shipping.sampled)

    of_rule, of_new = tried(rule), tried(new)
    is_proven = of_new.improves_on(of_rule, limits, PROOF)
    if old is rule or not (of_old := tried(old)).improves_on(of_rule, limits, 0.0):
        return new if is_proven else rule
    return new if is_proven and of_new.beats(of_old, limits) else old


def conclude(runtime: Runtime, first_episode: int, has_simulator: bool) -> None:
    """After a `fit` or `interact` that ended well, whose episodes began with this one."""
    if has_simulator and runtime.training.shipping.rivals() and aside_from_training(runtime):
        _settle_dip(runtime)
    if runtime.rule and runtime.agent.shipped == "best":
        _settle_rule(runtime, has_simulator)
    ended = len(tables(runtime.recorder.history)["episodes"]) - first_episode
    if not (ended and (limits := runtime.agent.limits)):
        return
    for key in sorted({*limits} - known_costs(runtime)):
        runtime.warn(f"limits names {key!r}, which is not yet in info.", "Check the spelling.")
        return
    recent = from_training(runtime, -max(ended // 4, min(ended, ENOUGH)))
    if not (has_simulator and ended >= FEWEST and aside_from_training(runtime)):
        _warn_unless_kept(runtime, recent, "Its last training episodes had")
        return
    # On episodes that did not choose the policy, and on more of them if those cannot tell.
    weights, most = runtime.emitter.weights(), min(FINAL_SHARE * ended, MOST)
    trial = _aside(runtime, weights, min(_needed(recent, limits), most), runtime.steps)
    findings = [judge_limit(trial.costs[key], limit) for key, limit in limits.items()]
    if len(trial.returns) < int(most) and any(x.verdict == "cannot tell" for x in findings):
        trial = _aside(runtime, weights, most, runtime.steps)
    _warn_unless_kept(runtime, trial, "The policy has")


def _settle_dip(runtime: Runtime) -> None:
    """Ship the rival that plays the task best as it is now. Where fits were cut plays no part."""
    shipping = runtime.training.shipping
    ends = tables(runtime.recorder.history)["episodes"].column("steps")
    is_recent = (ends <= shipping.sampled) & (ends > shipping.sampled - shipping.period)
    count = min(int(is_recent.sum()), ENOUGH)
    scores = {
        name: _aside(runtime, weights, count, shipping.sampled).returns.mean()
        for name, weights in shipping.rivals().items()
    }
    shipping = dataclasses.replace(shipping, winner=max(scores, key=scores.__getitem__))
    runtime.training.shipping = shipping
    runtime.emitter.ship(shipping.choice(runtime.emitter.layout.read(), runtime.steps))


def _settle_rule(runtime: Runtime, has_simulator: bool) -> None:
    """Try the last average, once, however many fits end before the next."""
    shipping = runtime.training.shipping
    if not len(tables(runtime.recorder.history)["episodes"]):
        runtime.warn(
            "The agent still acts as its baseline, as no episode has ended.",
            "It departs only once it has the rule's returns to compare with. Cut a task that never "
            "ends into episodes, with a time limit or truncated=True.",
        )
    elif shipping.average is not None and shipping.settled is None:
        settled = against_rule(runtime, shipping, has_simulator)
        runtime.training.shipping = dataclasses.replace(shipping, settled=settled)
        runtime.emitter.ship(settled)


def _aside(runtime: Runtime, weights: np.ndarray, count: float, steps: int) -> Trial:
    simulator = aside_from_training(runtime)
    assert simulator
    return _play(runtime, simulator, weights, count, [2, steps])


def _warn_unless_kept(runtime: Runtime, trial: Trial, subject: str) -> None:
    limits = runtime.agent.limits or {}
    findings = {key: judge_limit(trial.costs[key], limit) for key, limit in limits.items()}
    doubts = ", ".join(
        f"{key}={significant(found.mean)} (limit {limits[key]:g}: {found.words})"
        for key, found in findings.items()
        if found.verdict != "kept"
    )
    facts = f"{subject} {doubts}, over {len(trial.returns):,} episodes."
    if _overshoots(trial, limits) or trial.breaks(limits):
        advice = "Train for longer, or check that the limits can be kept."
        warnings.warn(f"{OVER_LIMITS} {facts} {advice}", TrainingWarning, callers_level())
    elif doubts:
        advice = "agent.evaluate(episodes=...) plays more."
        runtime.warn(UNPROVEN, f"{facts} {advice}")


def _overshoots(trial: Trial, limits: Mapping[str, float]) -> bool:
    return any(trial.costs[key].mean() > allowance(limit) for key, limit in limits.items())


def _needed(trained: Trial, limits: Mapping[str, float]) -> float:
    """Enough episodes that a margin for chance fits in the tolerance."""
    needs = (
        (3 * trained.costs[key].std() / (TOLERANCE * abs(limit))) ** 2 if limit else MOST
        for key, limit in limits.items()
    )
    return min(max([ENOUGH, *needs]), MOST)


def _play(
    runtime: Runtime, simulator: Simulator, weights: np.ndarray, most: float, path: Sequence[int]
) -> Trial:
    limits, count = runtime.agent.limits or {}, int(max(most, 2 * FEWEST))
    count += -count % MAX_TENSOR_COPIES if runtime.maker.tensor_env else 0  # one program for all
    longest = int(tables(runtime.recorder.history)["episodes"].column("length", -MOST).max())
    seed = seeding.derive(runtime.agent.seed, seeding.Stream.EVALUATION, *path)
    is_duel = runtime.rule and runtime.maker.game == games.TURNS
    opponent = _quickest(runtime, runtime.emitter.as_rule(weights)) if is_duel else None
    episodes = Episodes(
        count, [seed], 4 * longest, (), opponent, limits=limits, known={*limits}, is_quiet=True
    )
    result = play(_quickest(runtime, weights), simulator, episodes)
    return Trial(runtime.steps, result.returns, result.costs)


def _quickest(runtime: Runtime, weights: np.ndarray) -> Any:
    """Weights that may not depart from their rule need no network."""
    if runtime.rule and not runtime.emitter.trust_region(weights):
        return runtime.rule.new()
    return runtime.emitter.policy_of(weights)
