"""A fixed replay buffer as the data of one phase."""

from typing import Any

from lightning.pytorch import LightningDataModule
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sise_lightning.agent import Agent
from sise_lightning.data.collector import RolloutCollector
from sise_lightning.data.replay_buffer import ReplayBuffer
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.losses.base import Progress

BATCHES_PER_EPOCH = 50
MAX_ROLLOUT_LENGTH = 64


def collect_random_steps(env: BatchedEnv, agent: Agent, step_count: int) -> ReplayBuffer:
    """A buffer of up to `step_count` steps of uniform random legal actions."""

    def sample_action(states: Tensor, action_mask: Tensor | None) -> Tensor:
        return agent.actions.sample(len(states), action_mask, device=states.device)

    buffer = ReplayBuffer(
        env.task, agent.memory.recurrent_size, env.num_envs, step_count, env.simulator.device
    )
    collector, length = RolloutCollector(env, agent, sample_action, env.num_envs), step_count // env.num_envs
    for start in range(0, length, MAX_ROLLOUT_LENGTH):
        buffer.extend(collector.rollout(min(MAX_ROLLOUT_LENGTH, length - start)))
    return buffer


class ReplayDataModule(LightningDataModule):
    """Batches of slices from `buffer`, for a `FittingModule` or an `ActorCriticModule`."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        super().__init__()
        self.buffer = buffer

    def train_dataloader(self) -> range:
        """Only indices: a prefetched batch would hold memory states from before the latest update."""
        return range(BATCHES_PER_EPOCH)

    def on_before_batch_transfer(self, *_: Any) -> TensorDict:
        return self.buffer.sample()

    def get_progress(self) -> Progress:
        """The Trainer's `max_steps` or `max_epochs` takes the place of the budget."""
        assert self.trainer is not None
        total = self.trainer.estimated_stepping_batches
        fraction = min(1.0, (self.trainer.global_step + 1) / total) if total > 0 else 0.5
        return Progress(fraction, len(self.buffer), self.buffer.max_episode_length, has_fixed_length=False)

    def store_states(self, batch: TensorDictBase) -> None:
        """Later slices start from the states that a phase has computed for `batch`."""
        device = self.buffer.cursor.device
        self.buffer.update_states(batch["index"].to(device), batch["state"].to(device))
