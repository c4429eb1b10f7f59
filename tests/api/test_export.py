import copy
import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from run_helpers import QUICK_DEFAULT, fit_run

import sise_lightning
from sise_lightning import InputError, analysis
from sise_lightning.cli import main
from sise_lightning.envs.space_data import space_from_data
from sise_lightning.envs.spaces import ActionCodec
from sise_lightning.runs.run import serialize_agent

SENSORS = Dict(lamp=Discrete(3, start=1), level=Box(-50, 50, (2,), np.float64))
MIXED_ACTIONS = Dict(
    force=Box(0, 300, (2,)), gear=Tuple([Discrete(3, start=-1), Box(-2, -1, ()), Discrete(2)])
)
SISE_PAPER = {"config": "sise-paper", "schedule": {"draws": 1, "alternations": 1}, "objective.most_passes": 1}


class Noise(gymnasium.Env):
    """Random observations and rewards. With `is_masked`, one random option is illegal at each step."""

    def __init__(self, observations, actions, is_masked=False):
        self.observation_space, self.action_space = copy.deepcopy(observations), actions
        self.option_count = sum(ActionCodec(actions).choices) if is_masked else 0

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        info = {"action_mask": self.np_random.permutation(self.option_count) > 0} if self.option_count else {}
        return self.observation_space.sample(), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        observation, info = self.observe()
        return observation, self.np_random.normal(), False, False, info


def flatten_action(action):
    if isinstance(action, dict | tuple):
        parts = action.values() if isinstance(action, dict) else action
        return np.concatenate([np.ravel(flatten_action(part)) for part in parts])
    return action


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Noise(Discrete(4), Discrete(3, start=-1), is_masked=True), QUICK_DEFAULT),
        (Noise(SENSORS, Box(np.float32([[0, -5]]), np.float32([[1, -3]]))), QUICK_DEFAULT),
        (Noise(SENSORS, MIXED_ACTIONS, is_masked=True), QUICK_DEFAULT | {"observe_reward": True}),
        (Noise(Box(-1, 1, (2, 2)), MultiBinary(2)), SISE_PAPER | {"memory.first_mean": 2.0}),
        (Noise(SENSORS, Tuple([MultiDiscrete([2, 4], start=[5, 0])]), is_masked=True), {"config": "rpg"}),
    ],
    ids=["masked", "continuous", "mixed", "sise-paper", "rpg"],
)
def test_onnx_act_and_act_batch_give_the_same_legal_actions(env, settings, tmp_path, capsys):
    runtime = pytest.importorskip("onnxruntime")
    run = fit_run(tmp_path / "run", env, step_limit=10, **settings)
    file, agent = tmp_path / "mon modèle.onnx", run.agent
    torch.manual_seed(0)
    for name, weight in agent.policy.named_parameters():  # a policy that depends on all of its state
        weight.normal_(0, 0.01 if name.endswith("bias") else 0.2)
    run.save_agent(serialize_agent(agent))
    assert main(["export", str(run.path), "--out", str(file), "--json"]) == 0
    described = json.loads(capsys.readouterr().out)["inputs"]
    assert ("action_mask" in described) == bool(env.option_count)
    session, actions = runtime.InferenceSession(file), []
    onnx_state = np.zeros((3, described["state"]["shape"][1]), described["state"]["dtype"])
    batch_state, state = agent.initial_state(3), agent.initial_state()
    env.reset(seed=0)
    for _ in range(30):
        observations, rewards, _, _, infos = zip(*(env.step(None) for _ in range(3)), strict=True)
        masks = [info["action_mask"] for info in infos] if env.option_count else None
        rows = [flatten(env.observation_space, observation) for observation in observations]
        values = {"observation": rows, "state": onnx_state, "reward": rewards, "action_mask": masks}
        inputs = {name: np.array(values[name], tensor["dtype"]) for name, tensor in described.items()}
        onnx_actions, onnx_state = session.run(["action", "next_state"], inputs)
        expected, batch_state = agent.act_batch(observations, batch_state, rewards, action_mask=masks)
        action, state = agent.act(observations[0], state, rewards[0], action_mask=masks and masks[0])
        actions.append(flatten_action(action))
        np.testing.assert_allclose(onnx_actions, list(map(flatten_action, expected)), rtol=2e-3, atol=2e-3)
        np.testing.assert_allclose(onnx_actions[0], actions[-1], rtol=2e-3, atol=2e-3)
        if masks:
            one_hot = agent.encoder.encode_action(batch_state.action)[:, : env.option_count]
            assert not one_hot.numpy()[~np.array(masks)].any()
    assert len(np.unique(actions, axis=0)) > 1


def test_masked_mixed_agent_is_measured_and_needs_a_valid_mask(tmp_path):
    env = Noise(Discrete(4), MIXED_ACTIONS, is_masked=True)
    run = fit_run(tmp_path, env, step_limit=10, episodes=2, report=True, **QUICK_DEFAULT)
    assert analysis.prediction(run)["reward"].between(-1, 0.1).all()
    agent = sise_lightning.load(tmp_path)
    action, _ = agent.act(0, agent.initial_state(), action_mask={"gear": ([0, 0, 1], None, [1, 0])})
    assert action["gear"][::2] == (1, 0) and action["force"] in MIXED_ACTIONS["force"]
    for mask, message in [
        (None, "needs action_mask="),
        ([1, 1], "expected 5"),
        ([0, 0, 0, 1, 1], "no legal"),
    ]:
        with pytest.raises(InputError, match=message):
            agent.act(0, agent.initial_state(), action_mask=mask)
    with pytest.raises(InputError, match="1 action masks for a state of 2"):
        agent.act_batch([0, 0], agent.initial_state(2), action_mask=[[1] * 5])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fit_run(tmp_path_factory.mktemp("deploy"), "light-dark")


@pytest.mark.parametrize(
    ("name", "message"), [("agent.pt", "must end in .onnx"), ("no/a.onnx", "no directory")]
)
def test_export_overwrites_no_other_kind_of_file(name, message, run, capsys):
    assert main(["export", str(run.path), "--out", str(run.path / name)]) == 2
    assert message in capsys.readouterr().err


def test_act_follows_the_weights_and_never_changes_its_state(run):
    agent = copy.deepcopy(run.agent)
    observation = agent.observation_space.sample()
    _, state = agent.act(observation, agent.initial_state(), 0.0)
    before, (action, after) = copy.deepcopy(state), agent.act(observation, state, 0.0)
    torch.testing.assert_close(state, before, rtol=0, atol=0)
    assert np.array_equal(pickle.loads(pickle.dumps(agent)).act(observation, state, 0.0)[0], action)
    agent.load_state_dict({name: weight + 0.1 for name, weight in agent.state_dict().items()})
    assert not torch.equal(agent.act(observation, state, 0.0)[1].memory, after.memory)


def test_metadata_of_an_unbounded_box_is_valid_json(tmp_path):
    onnx = pytest.importorskip("onnx")
    space = Box(np.float32([-np.inf, 0]), np.float32([np.inf, 1]))
    run = fit_run(tmp_path, lambda: Noise(space, Discrete(2)), step_limit=10)
    metadata = {
        entry.key: entry.value for entry in onnx.load(sise_lightning.export(run)["file"]).metadata_props
    }
    data = json.loads(metadata["observation_space"], parse_constant=pytest.fail)
    assert data["low"] == ["-Infinity", 0] and space_from_data(data) == space
