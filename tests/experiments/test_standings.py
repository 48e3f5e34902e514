"""The order in which candidates train, on made-up trials."""

import numpy as np

from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.standings import Peak, Standings

LUCK = np.random.default_rng(0).normal(0, 50, 40)  # which all share


def noted(curves, noise=0.0, floor=-np.inf):
    standings, random, entered = Standings(floor), np.random.default_rng(1), []
    for label, means in curves.items():
        entered.append(own := Candidate(label, score=means[-1], excess=0.0))
        for mean in means:
            standings.note(own, mean + LUCK - LUCK.mean() + random.normal(0, noise, len(LUCK)))
    return standings, entered


def test_only_evidence_puts_a_candidate_out():
    curves = {"leader": [8, 10], "stuck": [5, 5], "rising": [2, 5], "new": [0], "near": [9.9, 9.9]}
    standings, (leader, *others) = noted(curves, noise=1.0)
    assert [own.label for own in others if standings.is_beaten(own, leader, 3)] == ["stuck"]
    assert standings.is_beaten(others[1], leader, 1)
    leader.excess = 0.5
    assert not standings.is_beaten(others[0], leader, 3)


def test_a_lucky_trial_does_not_pass_a_candidate_that_the_table_has_earlier():
    standings, entered = Standings(-np.inf), []
    noise = np.resize([3.0, -3.0], len(LUCK))  # a standard error of about 0.5
    for label, gain in {"plain": 0.0, "lucky": 0.3 + noise, "better": 2 + noise}.items():
        entered.append(Candidate(label, score=np.mean(LUCK + gain), excess=0.0))
        standings.note(entered[-1], LUCK + gain)
    assert [own.label for own in standings.ranked(entered)] == ["better", "plain", "lucky"]


def test_one_that_still_explores_is_no_worse_than_one_that_does_nothing():
    standings, (idle, searching) = noted({"idle": [0, 0], "searching": [-9, -9]}, floor=0.0)
    assert not standings.is_beaten(searching, idle, 1)


def test_any_reward_leads_those_that_do_nothing_whatever_one_episode_says():
    standings, entered = Standings(floor=0.0), []
    for label, returns in {"idle": [0.0, 0.0], "found": [-5.0, 25.0], "late": [0.0]}.items():
        entered.append(Candidate(label, score=np.mean(returns), excess=0.0))
        standings.note(entered[-1], returns)
    assert [own.label for own in standings.ranked(entered)] == ["found", "idle", "late"]


def test_only_a_clear_fall_within_the_limits_goes_back_to_an_earlier_agent():
    standings, (leader,) = noted({"leader": [10]}, noise=1.0)

    def peak(mean, excess=0.0, episodes=None):
        return Peak(leader, {"returns": (mean + LUCK - LUCK.mean())[:episodes], "excess": excess})

    assert standings.has_fallen_from(peak(12), leader)
    for other in (peak(10.1), peak(12, excess=0.5), peak(100, episodes=3)):
        assert not standings.has_fallen_from(other, leader)
    assert peak(12).is_passed_by(peak(13).result)
    assert peak(12, excess=0.5).is_passed_by(peak(1).result)
    assert not peak(12).is_passed_by(peak(11).result)
    assert not peak(12).is_passed_by(peak(13, excess=0.5).result)


def test_while_nobody_is_rewarded_the_race_goes_to_those_that_explore():
    plain = Candidate("plain", is_needed=True)
    curious, other = Candidate("curious", settings={"curiosity": 10}), Candidate("other")
    field, sparse = [plain, curious, other], Standings(floor=0.0)
    assert not sparse.explorers(field)  # the plain agent has its leg first
    plain.steps, plain.score = 1000, -3.0
    assert sparse.explorers(field) == [curious]
    assert not Standings(floor=-np.inf).explorers(field)
    other.score = 0.5
    assert not sparse.explorers(field)


def schedule(curves, legs):
    """The labels that train on one core, where a candidate's n-th trial has its n-th mean."""
    standings, waiting, live, order = Standings(-np.inf), [*map(Candidate, curves)], [], ""
    for _ in range(legs):
        own = standings.heat(standings.ranked(live), waiting, (), 1)
        live += [waiting.pop(0)] if own in waiting else []
        own.score, own.excess = curves[own.label](order.count(own.label)), 0.0
        standings.note(own, own.score + LUCK)
        order += own.label
    return order


def test_a_leader_has_every_other_leg_only_while_it_improves():
    flat = dict.fromkeys("bcd", lambda leg: 0)
    assert schedule({"a": lambda leg: 1 + leg, **flat}, 12) == "abacabacadad"
    assert schedule({"a": lambda leg: 1, **flat}, 8) == "abacbcdd"


def test_the_finals_are_for_the_leader_and_whoever_may_catch_up():
    standings, entered = noted({"leader": [9, 10], "stuck": [8, 8], "rising": [3, 7]})
    assert [own.label for own in standings.finalists(entered, 2)] == ["leader", "rising", "stuck"]
