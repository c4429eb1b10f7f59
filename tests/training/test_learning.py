"""The default config learns tasks that need a memory, and is scored on the agent that it saved."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import sise_lightning


def fit(env, out, steps, **settings):
    return sise_lightning.fit(env, out=out, steps=steps, progress=False, report=False, **settings)


def test_tiger_comes_near_its_optimum_and_needs_its_memory(tmp_path):
    summary = fit("tiger", tmp_path / "sise", 8000).summary
    assert summary["steps"] <= 8000
    assert summary["optimal"]["lower"] == pytest.approx(20.39, abs=0.01)
    assert 15 < summary["return"] < 20.39 + 4 * summary["return_se"]
    assert fit("tiger", tmp_path / "memoryless", 1000, config="memoryless").summary["return"] <= -20


def test_cartpole_is_balanced_without_velocities_only_with_a_memory(tmp_path):
    assert fit("cartpole-no-velocity", tmp_path / "sise", 4000).summary["return"] > 120
    assert (
        fit("cartpole-no-velocity", tmp_path / "memoryless", 1000, config="memoryless").summary["return"] < 70
    )


class Echo(gymnasium.Env):
    """Pays for an action near the number seen two steps before. Nothing terminates."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, offset, scale):
        self.offset, self.scale, self.metadata = offset, scale, {"step_limit": 20}
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def _observe(self):
        self.history.append(self.np_random.uniform(-1, 1))
        return np.array([self.offset + self.scale * self.history[-1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.history = [0.0, 0.0]
        return self._observe(), {}

    def step(self, action):
        reward = self.scale * (1000 - (action[0] - self.history[-3]) ** 2)
        return self._observe(), reward, False, False, {}


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1e-3), (0, 1e12)])
def test_continuous_actions_are_learned_at_any_scale(tmp_path, offset, scale):
    summary = fit(lambda: Echo(offset, scale), tmp_path, 3000, episodes=20).summary
    # Without a memory the best mean squared error is 0.3.
    assert 1000 - summary["return"] / scale / 20 < 0.1


class Idle(gymnasium.Env):
    observation_space, action_space = Discrete(1), Discrete(1)

    def __init__(self, terminates):
        self.terminates, self.metadata = terminates, {"step_limit": 5}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 0.0, self.terminates, False, {}


@pytest.mark.parametrize("terminates", [False, True])
def test_a_task_with_nothing_to_learn_leaves_finite_weights(tmp_path, terminates):
    run = fit(lambda: Idle(terminates), tmp_path, 1000, episodes=0, control={"effort": 0.1})
    assert all(weight.isfinite().all() for weight in run.agent.state_dict().values())


def test_a_seed_fixes_the_agent_and_a_random_reservoir_stays_as_drawn(tmp_path):
    def fit_weights(name, steps=1000, **settings):
        return fit(
            "tiger", tmp_path / name, steps, episodes=0, control={"effort": 0.05}, **settings
        ).agent.state_dict()

    first, again, other = fit_weights("a"), fit_weights("b"), fit_weights("c", seed=1)
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not first["memory.recurrent"].equal(other["memory.recurrent"])
    short, long = (fit_weights(str(steps), steps, config="random-reservoir") for steps in (1000, 1200))
    assert short["memory.weight"].equal(long["memory.weight"])
    assert not short["memory.weight"].equal(first["memory.weight"])


def test_only_the_delays_that_predict_are_opened(tmp_path):
    memory = fit(lambda: Echo(0, 1), tmp_path, 3000, episodes=0).agent.memory
    relevance = memory.relevance.view(memory.delays, -1)[:, 0]
    assert relevance[0] > 0.05 and relevance[-1] < relevance[0] / 4
