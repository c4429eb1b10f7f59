"""Memories and the AIS loss, on batches that start and end within episodes."""

import numpy as np
import pytest
import torch
from envs.toy_envs import open_env
from training.helpers import create_agent

from sise_lightning.data.collector import RolloutCollector
from sise_lightning.data.episode_batch import create_episode_batch
from sise_lightning.losses.episodes import EpisodeLayout, add_states
from sise_lightning.tabular.belief import update_belief
from sise_lightning.training.builders import build_losses

MEMORIES = [{"kind": "recurrent", "cell": cell} for cell in ("rnn", "gru", "lstm")]
MEMORIES += [{"kind": kind} for kind in ("echo-state", "window", "none", "reservoir")]


def create_collector(name, preset, **settings):
    """The config, a collector of random actions, and the list to which it appends the states it acts on."""
    env = open_env(name, num_envs=4, step_limit=15)
    config, agent = create_agent(env, preset, **settings)
    recorded_states = []

    def select_action(states, action_mask):
        recorded_states.append(states)
        return agent.actions.sample(len(states))

    return config, RolloutCollector(env, agent, select_action, 4), recorded_states


def collect_batch(collector, length, draws=1):
    previous_state, previous_reward = collector.state, collector.reward
    batch = create_episode_batch(collector.rollout(length, draws=draws), previous_state, previous_reward)
    add_states(batch, collector.agent.encoder, collector.agent.memory)
    return batch


@pytest.mark.parametrize("memory", MEMORIES, ids=lambda memory: memory.get("cell", memory["kind"]))
def test_batch_states_match_collector_states(memory):
    _, collector, recorded_states = create_collector(
        "cartpole", "rpg", memory=memory, observe_reward=True, control={"train_memory": False}
    )
    for _ in range(6):
        batch, memory = collect_batch(collector, 7), collector.agent.memory
        expected, rows = torch.stack(recorded_states[-7:], 1).flatten(0, 1), batch["source_rows"]
        torch.testing.assert_close(batch["state"][rows, : memory.size], expected)
        torch.testing.assert_close(EpisodeLayout(batch).unroll(memory)[rows], expected)


@pytest.mark.parametrize("name", ["tiger", "grid-4x4", "machine-maintenance"])
def test_belief_memory_follows_bayes_rule(name):
    _, collector, _ = create_collector(
        name, "rpg", memory={"kind": "belief"}, control={"train_memory": False}
    )
    model = collector.env.task.model
    collector.agent.memory.load_model(model)
    batch = collect_batch(collector, 40)
    rows, beliefs = batch["source_rows"], batch["state"].double().numpy()
    observations = batch["observation"][rows + 1].argmax(1).numpy()
    expected = update_belief(model, beliefs[rows], batch["action"][rows + 1, 0].numpy(), observations)
    assert beliefs[rows + 1] == pytest.approx(expected, abs=1e-5)
    assert np.allclose(beliefs[batch["is_first"]], model.start)


def test_draws_are_aligned_with_their_anchors():
    config, collector, _ = create_collector("cartpole", "sise-paper")
    batch = collect_batch(collector, 20, draws=3)
    assert batch["reward_draws"].shape == (80, 3)
    # The dynamics are deterministic, so each draw repeats the real step.
    expected = batch["observation"][batch["source_rows"] + 1, None].expand(-1, 3, -1)
    torch.testing.assert_close(batch["observation_draws"], expected)
    losses = build_losses(config, collector.agent)[0](batch)
    assert all(
        losses[name].isfinite() and losses[name].requires_grad for name in ("observation_loss", "reward_loss")
    )


@pytest.mark.parametrize("preset", ["ais-paper", "ais-observation"])
def test_ais_loss_matches_equation_19(preset):
    config, collector, _ = create_collector("tiger", preset)
    objective, memory = build_losses(config, collector.agent)[0], collector.agent.memory
    batch, reward_losses, log_likelihood = collect_batch(collector, 5), [], 0
    for first_row in EpisodeLayout(batch).first_rows:
        state = memory(torch.zeros(1, 5), batch["inputs"][first_row, None])
        for row in range(first_row + 1, first_row + 6):
            inputs = torch.cat([state[0], torch.eye(3)[batch["action"][row, 0]]])
            state = memory(state, batch["inputs"][row, None])
            error = (objective.reward_predictor(inputs)[0] - batch["reward"][row]).abs()
            reward_losses.append(error**2 / 2 if error < 1 else error - 0.5)
            target = state[0].detach() if preset == "ais-paper" else batch["observation"][row]
            log_likelihood += (
                torch.distributions.Normal(objective.next_predictor(inputs), 1).log_prob(target).sum()
            )
    expected, losses = 10 / 11 * sum(reward_losses) / 20 - log_likelihood / 11, []
    objective.create_optimizers()
    objective.update(batch, lambda optimizer, loss: losses.append(loss))
    torch.testing.assert_close(losses[0], expected)
    weights = list(objective.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(losses[0], weights), torch.autograd.grad(expected, weights)
    )
