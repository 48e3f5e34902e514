import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError


def test_gymnasiums_checker_and_ours_accept_it():
    assert tfl.check_env("tfl/CueRecall-v0") == []
    check_env(gymnasium.make("tfl/CueRecall-v0").unwrapped)


@pytest.mark.parametrize(
    ("arguments", "delay", "cues"), [({}, 10, 2), ({"delay": 1, "cues": 3}, 1, 3)]
)
def test_only_the_answer_to_the_first_observation_pays(arguments, delay, cues):
    env, shown = tfl.envs.CueRecall(**arguments), set()
    for seed in range(20):
        cue, answer = env.reset(seed=seed)[0].argmax(), seed % cues
        shown.add(cue)
        for time in range(1, delay + 1):
            observation, *outcome, _ = env.step(cue)
            assert observation.tolist() == [0] * cues + [time == delay]
            assert outcome == [0, False, False]
        assert env.step(answer)[1:] == (answer == cue, True, False, {"is_success": answer == cue})
    assert shown == set(range(cues))


def test_a_negative_delay_is_refused():
    with pytest.raises(SettingError, match="delay"):
        tfl.envs.CueRecall(delay=-1)
