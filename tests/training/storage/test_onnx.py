"""Under ONNX Runtime, an exported policy gives the agent's own actions."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import tfagents_lite as tfl

ROWS = spaces.Sequence(spaces.Box(-1.0, 1.0, (3,)), stack=True)
MIXED = spaces.Dict(kind=spaces.Discrete(3), size=spaces.Box(0.0, 9.0, (2,)))
CASES = {
    "set": (tfl.PPO, spaces.Dict(jobs=ROWS, clock=spaces.Discrete(4)), tfl.spaces.Pick("jobs"), {}),
    "memory": (tfl.DQN, spaces.Box(-1.0, 1.0, (3,)), spaces.Discrete(5), {"recurrent": "gru"}),
    "hybrid": (tfl.SAC, spaces.Box(-1.0, 1.0, (3,)), MIXED, {}),
    "image": (tfl.A2C, spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Discrete(5), {}),
    "graph": (
        tfl.PPO,
        spaces.Dict(net=spaces.Graph(spaces.Box(0.0, 1.0, (2,)), spaces.Box(0.0, 1.0, (1,)))),
        tfl.spaces.Pick("net"),
        {"recurrent": "lstm"},
    ),
}


def scrambled(agent):
    random = np.random.default_rng(0)
    agent.network.set_weights(
        [random.normal(0, w.ndim > 1, w.shape) + ("gamma" in w.name) for w in agent.network.weights]
    )
    return agent


@pytest.mark.long(but="set")
@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_agent_does(case, tmp_path):
    cls, seen, actions, settings = CASES[case]
    agent = scrambled(cls(tfl.External(seen, actions), seed=0, hidden=(8,), **settings))
    agent.export(tmp_path / "policy.onnx")
    seen.seed(0)
    observations = [seen.sample() for _ in range(20)]
    ours, theirs = (
        [
            np.hstack([*x.values()] if isinstance(x, dict) else [x])
            for x in map(policy, observations)
        ]
        for policy in (agent.policy(), tfl.load_policy(tmp_path / "policy.onnx"))
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert len(np.unique(ours)) > 1 or case == "image"


def test_the_runtime_alone_takes_a_batch_with_masks_and_memory(tmp_path):
    task = gymnasium.make("CartPole-v1")
    external = tfl.External(task.observation_space, spaces.Discrete(4), action_masks=True)
    agent = scrambled(tfl.A2C(external, seed=0, hidden=(8,), recurrent="gru"))
    agent.export(tmp_path / "policy.onnx")
    random, session = (
        np.random.default_rng(0),
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
    )
    seen, masks = random.normal(size=(9, 4)), random.permuted([[0, 1, 1, 0]] * 9, axis=1)
    given = {"observation": seen, "action_mask": masks, "state": np.zeros((9, agent.state_size))}
    inputs = {name: np.float32(values) for name, values in given.items()}
    actions, state = session.run(["action", "next_state"], inputs)
    assert actions.tolist() == agent.policy().act_batch(seen, action_masks=masks).tolist()
    assert masks[range(9), actions].all() and state.any()
