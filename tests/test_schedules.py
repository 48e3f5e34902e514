import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite import schedules
from tfagents_lite.errors import SettingError
from tfagents_lite.schedules import Exponential, InverseTime, Linear

STEPS = [0, 50, 100, 300, 10**12]
VALUES = [
    (Linear(1.0, 0.2, 100), [1.0, 0.6, 0.2, 0.2, 0.2]),
    (Linear(0, 1, 100), [0, 0.5, 1, 1, 1]),
    (Linear(np.float64(1), np.float16(0), np.int64(100)), [1, 0.5, 0, 0, 0]),
    (Exponential(1e-2, 1e-4, 100), [1e-2, 1e-3, 1e-4, 1e-4, 1e-4]),
    (InverseTime(6.0, 100), [6, 4, 3, 1.5, 6e-10]),
]


@pytest.mark.parametrize(("schedule", "expected"), VALUES)
def test_values_for_numbers_and_tensors(schedule, expected):
    np.testing.assert_allclose([schedule(steps) for steps in STEPS], expected, rtol=1e-6)
    tensor = schedule(tf.constant(STEPS, tf.float32))
    assert tensor.dtype == tf.float32
    np.testing.assert_allclose(tensor, expected, rtol=1e-5)


@pytest.mark.parametrize("schedule", [*(pair[0] for pair in VALUES), Linear(1 / 3, 1e-20, 1e17)])
def test_spelling_loses_nothing(schedule):
    assert schedules.parse(schedules.spell(schedule)) == schedule


def test_text_may_have_spaces_and_capitals():
    assert schedules.parse("Linear: 1e-3, 0, 100_000") == Linear(0.001, 0, 100_000)


@pytest.mark.parametrize("text", ["", "linear", "linear:1,0", "sine:1,0,9", "linear:a,b,c"])
def test_other_text_gets_the_spellings(text):
    with pytest.raises(SettingError, match="linear:START,END,STEPS"):
        schedules.parse(text)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (Linear, (1, 0, 0), "steps must be more than 0"),
        (Linear, (1, -1, 10), "end must be"),
        (Linear, (float("nan"), 0, 10), "start must be"),
        (InverseTime, ("1", 10), "start must be"),
        (Exponential, (1, 0, 10), "use Linear"),
    ],
)
def test_impossible_schedules_are_refused(kind, arguments, message):
    with pytest.raises(SettingError, match=message):
        kind(*arguments)


def test_cosine_and_piecewise_agree_with_numpy_on_numbers_tensors_and_text():
    steps = np.array([0, 50, 100, 250, 400, 1e9], np.float32)
    points = [(100, 0.0), (200, 1.0), (400, 0.25)]
    for schedule, wanted in [
        (schedules.Cosine(1.0, 0.2, 400), 0.6 + 0.4 * np.cos(np.pi * np.minimum(steps / 400, 1))),
        (schedules.Piecewise(points), np.interp(steps, *zip(*points, strict=True))),
    ]:
        np.testing.assert_allclose([schedule(float(step)) for step in steps], wanted, atol=1e-6)
        np.testing.assert_allclose(schedule(tf.constant(steps)), wanted, atol=1e-6)
        assert schedules.parse(schedules.spell(schedule)) == schedule


@pytest.mark.parametrize("points", [[], [(5, 1), (4, 1)], [1, 2], [(0, -1)]])
def test_piecewise_refuses_what_is_no_line(points):
    with pytest.raises(SettingError, match="Piecewise"):
        schedules.Piecewise(points)
