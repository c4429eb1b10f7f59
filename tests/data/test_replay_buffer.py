import pytest
import torch
from model_helpers import create_buffer, create_rollout

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.data import replay_buffer

# A slice moves back to the start of its episode, so this many latest steps may not be sampled yet.
LATEST_STEPS = CONSTANTS.slice_length // 2


def create_episodes(length, episode_lengths=(1, 5, 70, 10_000)):
    """One env for each episode length. Episodes of 5 steps terminate; the others are cut."""
    step_counts = torch.arange(length) % torch.tensor(episode_lengths)[:, None]
    terminated = (step_counts == 4) & (torch.tensor(episode_lengths)[:, None] == 5)
    rollout = create_rollout(step_counts, terminated=terminated)
    continues = step_counts[:, 1:] > 0
    rollout["next", "observation"][:, :-1][continues] = rollout["observation"][:, 1:][continues]
    rollout["next", "observation"][:, -1] += 0.5
    rollout["action_mask"] = rollout["observation"] % torch.tensor([2, 3]) < 1
    rollout["next", "action_mask"] = rollout["next", "observation"] % torch.tensor([2, 3]) < 1
    return rollout


def check_sampled_transitions(buffer, rollout):
    """Asserts that each valid row is a transition of `rollout`. Returns the (env, time) of each."""
    torch.manual_seed(0)
    slices = buffer.sample(200_000)
    is_valid = slices["is_valid"][:-1]
    rows, next_rows = slices[:-1][is_valid], slices[1:][is_valid]
    identifiers = rows["observation"][:, 0].long() - 1
    envs, times = identifiers // 10_000, identifiers % 10_000
    expected = rollout[envs, times]
    for key in ("observation", "action_mask"):
        assert torch.equal(rows[key], expected[key]) and torch.equal(next_rows[key], expected["next", key])
    for key in ("state", "action"):
        assert torch.equal(rows[key], expected[key])
    for key in ("reward", "terminated"):
        assert torch.equal(rows[key], expected["next", key][:, 0])
    assert torch.equal(rows["step_count"], expected["step_count"][:, 0])
    assert torch.equal(next_rows["step_count"], rows["step_count"] + 1)
    return set(zip(envs.tolist(), times.tolist(), strict=True))


def list_steps(times):
    return {(env, time) for env in range(4) for time in times}


@pytest.mark.parametrize("length", [3, 150])
@pytest.mark.parametrize("chunk_length", [1, 7, 150])
@pytest.mark.parametrize("max_steps", [40, 2000], ids=["resized", "preallocated"])
def test_slices_hold_the_added_transitions_and_no_other(length, chunk_length, max_steps):
    buffer, rollout = create_buffer(4, max_steps, has_action_mask=True), create_episodes(length)
    for chunk in rollout.split(chunk_length, 1):
        buffer.extend(chunk)
    assert check_sampled_transitions(buffer, rollout) >= list_steps(range(max(3, length - LATEST_STEPS)))
    assert len(buffer) == 4 * length


@pytest.mark.parametrize("chunk_length", [9, 900])
def test_full_buffer_keeps_the_latest_transitions(chunk_length, monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_BYTES", 1)
    buffer, rollout = create_buffer(4, 40, has_action_mask=True), create_episodes(900)
    for chunk in rollout.split(chunk_length, 1):
        buffer.extend(chunk)
    sampled = check_sampled_transitions(buffer, rollout)
    assert list_steps(range(900 - buffer.length // 2 + 1, 900 - LATEST_STEPS)) <= sampled
    assert sampled <= list_steps(range(900 - buffer.length, 900))


def test_padding_rows_are_no_transitions():
    buffer, rollout = create_buffer(4, 200, has_action_mask=True), create_episodes(50)
    rollout["is_valid"][0, ::2] = False
    buffer.extend(rollout)
    missing = list_steps(range(50 - LATEST_STEPS)) - check_sampled_transitions(buffer, rollout)
    assert missing == {(0, time) for time in range(0, 50 - LATEST_STEPS, 2)}


@pytest.mark.parametrize("max_bytes", [1, 2**30], ids=["wrapped", "unwrapped"])
@pytest.mark.parametrize("max_steps", [40, 20_000])
def test_restored_buffer_continues_with_any_budget(max_bytes, max_steps, monkeypatch):
    monkeypatch.setattr(replay_buffer, "MAX_BYTES", max_bytes)
    buffer, restored = (create_buffer(4, steps, has_action_mask=True) for steps in (1200, max_steps))
    rollout = create_episodes(400)
    buffer.extend(rollout[:, :300])
    restored.load_state_dict(buffer.state_dict())
    for each_buffer in (buffer, restored):
        each_buffer.extend(rollout[:, 300:])
    assert check_sampled_transitions(restored, rollout) == check_sampled_transitions(buffer, rollout)


def test_episode_statistics_count_terminations_at_the_greatest_length():
    buffer = create_buffer(2, 100)
    buffer.extend(create_episodes(20, (3, 5)))
    assert (buffer.max_episode_length, buffer.terminations_at_max_length) == (5, 4)
    buffer.extend(create_episodes(6, (3, 6)))
    assert (buffer.max_episode_length, buffer.terminations_at_max_length) == (6, 0)


def test_overlapping_slices_store_the_last_state_of_each_row():
    buffer = create_buffer(1, 100)
    buffer.extend(create_rollout([[0, 1, 2]]))
    indices = buffer.sample()["index"][1:3, :2]
    buffer.update_states(indices, torch.tensor([[[5.0, 0], [6, 0]], [[7, 0], [8, 0]]]))
    assert buffer.sample()["state"][1:3, 0, 0].tolist() == [6, 8]
