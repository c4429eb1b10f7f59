import numpy as np
import pytest
import torch

pytest.importorskip("sb3_contrib")

from benchmarks.control.gym_envs import create_gym_factory
from benchmarks.control.peers import PRACTICAL_CONFIGS, PeerAgent, build_model


@pytest.mark.parametrize(
    ("method", "source", "observation_size"),
    [
        ("recurrent-ppo", "tiger", 3),
        ("recurrent-ppo", "light-dark", 1),
        ("stacked-ppo", "tiger", 3),
        ("stacked-ppo", "benchmarks.control.held_out_tasks:ChannelAccess", 2),
        ("stacked-sac", "light-dark", 1),
    ],
)
def test_peer_is_scored_on_the_inputs_that_it_trains_on(method, source, observation_size):
    config = PRACTICAL_CONFIGS[method]._replace(num_envs=1)
    config = config._replace(arguments=config.arguments | {"batch_size": 2})
    model = build_model(method, create_gym_factory(source), config, seed=0)
    envs, agent = model.get_env(), PeerAgent(model)
    for _ in range(3):
        envs.reset()
    agent.normalizer.training = False
    inputs, state, lstm_state = envs.reset(), agent.initial_state(1), None
    for _ in range(105):  # across the end of an episode
        last_frame = agent.normalizer.get_original_obs().reshape(1, config.frame_count, -1)[:, -1]
        is_first = state.started.numpy()[:, 0] == 0
        state = agent.forward(state, torch.from_numpy(last_frame[:, :observation_size]), None)
        action, lstm_state = model.predict(inputs, lstm_state, is_first, deterministic=True)
        np.testing.assert_allclose(agent.normalizer.normalize_obs(state.frames), inputs, atol=1e-5)
        np.testing.assert_allclose(state.action.flatten(), action.flatten(), atol=1e-6)
        inputs, _, done, _ = envs.step(action)
        state = agent.restart(state, torch.from_numpy(done))
