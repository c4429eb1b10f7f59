"""A TorchRL collector that steps a batched environment with an agent's memory, in one plain loop."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.collectors import BaseCollector

from sise_lightning.agent import Agent, AgentState
from sise_lightning.envs.batched import BatchedEnv, Step

# From information states [envs, size] and the action mask, if any, to actions.
SelectAction = Callable[[Tensor, Tensor | None], Tensor]
_PROGRESS_ATTRIBUTES = ("observation", "reward", "age")


class RolloutCollector(BaseCollector):
    """Yields rollouts [envs, time] under TorchRL's key names. Episodes and memory continue across rollouts.

    Two keys are added: "state", the memory's recurrent columns after the observation, and "is_valid", which
    is false where a vector env spent the step on a reset. `on_reset` is told which envs start an episode.
    """

    def __init__(
        self,
        env: BatchedEnv,
        agent: Agent,
        select_action: SelectAction,
        frames_per_batch: int,
        on_reset: Callable[[Tensor], None] = lambda is_init: None,
    ) -> None:
        self.env, self.agent, self.select_action, self.on_reset = env, agent, select_action, on_reset
        self.frames_per_batch, self.total_frames = frames_per_batch, -1
        self.restart_all()

    def restart_all(self) -> None:
        self.observation = self.env.restart()
        self.state = self.agent.initial_state(self.env.num_envs)
        self.reward = torch.zeros_like(self.state.started)
        self.age = torch.zeros(self.env.num_envs, dtype=torch.long, device=self.reward.device)
        self.on_reset(self.age == 0)

    @torch.no_grad()
    def rollout(
        self,
        length: int,
        select_action: SelectAction | None = None,
        on_step: Callable[[AgentState, Step], None] | None = None,
        draws: int = 1,
        should_restart: Callable[[Tensor, Tensor, Step], Tensor] | None = None,
    ) -> TensorDict:
        """`length` steps of each env.

        Args:
            on_step: called with the state that holds the action, and its outcome, before the next step.
            draws: above 1, the key "draws" holds that many outcomes of each action, the real one first.
            should_restart: from information states, observations and their step to the envs whose episode
                ends there. That step is `done` but neither `terminated` nor `truncated`.
        """
        select_action, env, agent = select_action or self.select_action, self.env, self.agent
        observation, state, reward, age = self.observation, self.state, self.reward, self.age
        started, no_padding = torch.ones_like(state.started), torch.zeros_like(age, dtype=torch.bool)
        records, masks, branches = [], [], []
        for _ in range(length):
            memory, action_mask = agent.update_memory(state, observation, reward), env.action_mask
            information_state = memory[:, : agent.memory.size]
            action = select_action(information_state, action_mask)
            if draws > 1:
                branches.append(env.branch(action, draws - 1)[:2])
            step = env.advance(action)
            done = step.terminated | step.truncated
            if should_restart is not None:
                done |= should_restart(information_state, observation, step)
            is_padding = no_padding if env.padding_rows is None else env.padding_rows
            records.append((observation, age, memory, action, is_padding, done, *step))
            if action_mask is not None:
                masks.append((action_mask, env.action_mask))
            state = AgentState(memory, observation, action, started)
            observation, reward, age = step.observation, step.reward[:, None], age + 1
            if on_step is not None:
                on_step(state, step)
            if done.any():
                observation, state, age = env.restart(done), agent.restart(state, done), age * ~done
                self.on_reset(done)
        self.observation, self.state, self.reward, self.age = observation, state, reward, age

        observations, ages, memories, actions, is_padding, done, next_observations, *outcomes = _stack(
            records
        )
        rewards, terminated, truncated = outcomes
        columns: dict[str, Any] = {
            "observation": observations,
            "step_count": ages[..., None],
            "is_init": ages[..., None] == 0,
            "is_valid": ~is_padding[..., None],
            "state": memories[..., : agent.memory.recurrent_size],
            "action": actions,
        }
        flags = {"reward": rewards, "done": done, "terminated": terminated, "truncated": truncated}
        columns["next"] = {"observation": next_observations} | {
            key: flag[..., None] for key, flag in flags.items()
        }
        if masks:
            columns["action_mask"], columns["next"]["action_mask"] = _stack(masks)
        if branches:
            drawn_observations, drawn_rewards = _stack(branches)
            columns["draws"] = {
                "observation": torch.cat([next_observations[:, :, None], drawn_observations], 2),
                "reward": torch.cat([rewards[..., None], drawn_rewards], 2),
            }
        return TensorDict(columns, [env.num_envs, length])

    def set_memory(self, memory: Tensor) -> None:
        """Continues the current episodes from the states that a refitted memory gives them."""
        self.state = self.state._replace(
            memory=torch.where(self.state.started > 0, memory, self.state.memory)
        )

    def iterator(self) -> Iterator[TensorDict]:
        while True:
            yield self.rollout(self.frames_per_batch // self.env.num_envs)

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        next_seed = self.env.set_seed(seed, static_seed)
        self.restart_all()
        return next_seed or seed

    def state_dict(self) -> OrderedDict[str, Any]:
        progress = {name: getattr(self, name) for name in _PROGRESS_ATTRIBUTES}
        return OrderedDict(env=self.env.snapshot(), state=list(self.state), **progress)

    def load_state_dict(self, state_dict: OrderedDict[str, Any]) -> None:
        """Where the environment's state could not be saved, new episodes start."""
        if state_dict["env"] is None:
            self.restart_all()
            return
        self.env.restore(state_dict["env"])
        device = self.reward.device
        self.state = AgentState(*(part.to(device) for part in state_dict["state"]))
        for name in _PROGRESS_ATTRIBUTES:
            setattr(self, name, state_dict[name].to(device))

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        if close_env:
            self.env.close()


def _stack(records: list[Any]) -> list[Tensor]:
    """A list over time of tuples of tensors [envs, ...], as tensors [envs, time, ...]."""
    return [torch.stack(column, 1) for column in zip(*records, strict=True)]
