"""An agent as a policy for TorchRL's collectors and `env.rollout`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torch.nn.functional import one_hot
from torchrl.data import Unbounded
from torchrl.envs import EnvBase, TensorDictPrimer

from sise_lightning.envs.spaces import KeyPath, get_choices, iterate_leaves
from sise_lightning.envs.torchrl_layout import describe_torchrl_layout
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.isolation import use_default_dtype

if TYPE_CHECKING:
    from sise_lightning.agent import Agent, AgentState

STATE_KEY, INFORMATION_KEY, REWARD_KEY = "agent_state", "information_state", "previous_reward"
_TRANSFORM_ADVICE = "Use TransformedEnv(env, torchrl.modules.get_env_transforms_from_module(policy))."


class PreviousReward(TensorDictPrimer):
    """Copies each reward into the next observation, since TorchRL passes no reward to a policy."""

    def __init__(self) -> None:
        super().__init__({REWARD_KEY: Unbounded((1,), dtype=torch.float32)}, expand_specs=True)

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        reward = next_tensordict[self.parent.reward_key]
        return next_tensordict.set(REWARD_KEY, reward.reshape(*next_tensordict.batch_size, 1).float())


def _encode_one_hot(indices: Tensor, space: Any) -> Tensor:
    """[n, options] for values [n, components] of a `Discrete` or `MultiDiscrete` space."""
    columns = (indices.long() - torch.as_tensor(space.start, device=indices.device).long().flatten()).T
    return torch.cat(list(map(one_hot, columns, get_choices(space), strict=True)), 1)


def _describe_gym_env_actions(space: Space) -> list[dict[str, Any]]:
    """The action specs that `GymEnv` gives `space` by default."""
    specs = []
    for path, leaf in iterate_leaves(space, (), "action"):
        is_one_hot = isinstance(leaf, Discrete | MultiDiscrete)
        specs.append(
            {
                "key": path or ("action",),
                "shape": [sum(get_choices(leaf))] if is_one_hot else leaf.shape or [1],  # type: ignore[arg-type]
                "dtype": torch.from_numpy(np.zeros(0, leaf.dtype)).dtype,
                "is_one_hot": is_one_hot,
            }
        )
    return specs


class TorchRLPolicy(TensorDictModuleBase):
    """Writes the action, "information_state", and under "agent_state" what it reads back at the next step.

    It holds no state itself. Rows where "is_init" is true start an episode.
    """

    def __init__(self, agent: Agent, env: EnvBase | None = None) -> None:
        super().__init__()
        if env is not None and not isinstance(env, EnvBase):
            raise InputError(f"as_tensordict_module takes a TorchRL env, not {env!r:.200}.")
        layout = agent.torchrl_layout if env is None else describe_torchrl_layout(env)
        self.agent, self.is_encoded = agent, layout.get("is_encoded", False)
        self.observation_leaves = list(iterate_leaves(agent.observation_space, ()))
        self.action_leaves = dict(iterate_leaves(agent.action_space, (), "action"))
        self.action_specs = {} if self.is_encoded else self._match_action_specs(layout.get("actions"))
        self.state_keys = [(STATE_KEY, name) for name in agent.initial_state()._fields]
        is_nested = isinstance(agent.observation_space, Dict) and not self.is_encoded
        observation_keys = [path for path, _ in self.observation_leaves] if is_nested else ["observation"]
        action_keys = [spec["key"] for spec in self.action_specs.values()] or ["action"]
        self.in_keys = [*observation_keys, "is_init", *self.state_keys]
        self.in_keys += ["action_mask"] * agent.has_action_mask + [REWARD_KEY] * agent.observe_reward
        self.out_keys = [*action_keys, INFORMATION_KEY, *self.state_keys]
        if agent.observe_reward:  # TorchRL asks a policy for its transforms by this name
            self.make_tensordict_primer = PreviousReward

    def _match_action_specs(self, specs: list[dict[str, Any]] | None) -> dict[KeyPath, dict[str, Any]]:
        specs, matches = specs or _describe_gym_env_actions(self.agent.action_space), {}
        for path, leaf in self.action_leaves.items():
            for spec in specs:
                is_indexed = isinstance(leaf, Discrete | MultiDiscrete)
                size = sum(get_choices(leaf)) if is_indexed and spec["is_one_hot"] else np.prod(leaf.shape)  # type: ignore[arg-type]
                has_key = len(specs) == 1 or spec["key"] in (path, ("action", *path))
                if has_key and np.prod(spec["shape"]) == size and (is_indexed or not spec["is_one_hot"]):
                    matches[path] = spec
        keys = [spec["key"] for spec in specs]
        if not len(matches) == len(specs) == len(self.action_leaves) or not all(
            isinstance(name, str) for key in keys for name in key
        ):
            raise InputError(
                f"The action specs at {keys} do not match the agent's {self.agent.action_space}."
            )
        return matches

    def _get_rows(self, tensordict: TensorDictBase, *keys: Any, advice: str = "") -> Tensor:
        """The first of `keys` that holds a tensor, as a matrix on the agent's device."""
        present_keys = set(tensordict.keys(include_nested=True, leaves_only=True))
        for key in keys:
            if (key[0] if isinstance(key, tuple) and len(key) == 1 else key) in present_keys:
                device = self.agent.encoder.centre.device
                return tensordict[key].reshape(tensordict.batch_size.numel(), -1).to(device)
        raise InputError(
            f"The policy needs the key {keys[0]!r}, which the env does not give. {advice}".strip()
        )

    def _read_observation(self, tensordict: TensorDictBase) -> Tensor:
        codec = self.agent.observations
        parts = [self._get_rows(tensordict, "observation")] if self.is_encoded else []
        for path, leaf in [] if self.is_encoded else self.observation_leaves:
            # GymEnv renames the key "state" of a `Dict` to "observation".
            renamed = tuple("observation" if name == "state" else name for name in path)
            rows = self._get_rows(tensordict, path or "observation", ("observation", *path), renamed)
            if not isinstance(leaf, Box | MultiBinary):
                if sum(get_choices(leaf)) == len(get_choices(leaf)):  # one option, in either encoding
                    rows = torch.ones_like(rows)
                elif rows.shape[1] == len(get_choices(leaf)):
                    rows = _encode_one_hot(rows, leaf)
            parts.append(rows)
        observation = torch.cat([part.to(codec.dtype) for part in parts], 1)
        if observation.shape[1] != codec.size or not observation.isfinite().all():
            raise InputError(f"The observation is not finite, or does not fit the agent's {codec.space}.")
        return observation

    def _read_state(self, tensordict: TensorDictBase) -> AgentState:
        is_init = self._get_rows(tensordict, "is_init", advice=_TRANSFORM_ADVICE)[:, 0]
        state = self.agent.initial_state(len(is_init))
        if is_init.all():
            return state
        return self.agent.restart(
            type(state)(*(self._get_rows(tensordict, key) for key in self.state_keys)), is_init
        )

    def _write_actions(self, tensordict: TensorDictBase, action: Tensor) -> None:
        if self.is_encoded:
            tensordict.set("action", action.reshape(*tensordict.batch_size, -1))
            return
        for path, array in self.agent.actions.decode_leaves(action.numpy(force=True)).items():
            spec, values = self.action_specs[path], torch.from_numpy(array).reshape(len(array), -1)
            if spec["is_one_hot"]:
                values = _encode_one_hot(values, self.action_leaves[path])
            shape = (*tensordict.batch_size, *spec["shape"])
            tensordict.set(spec["key"], values.to(action.device, spec["dtype"]).reshape(shape))

    @torch.no_grad()
    @use_default_dtype(torch.float32)
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        agent, state, action_mask = self.agent, self._read_state(tensordict), None
        reward = torch.zeros_like(state.started)
        if agent.observe_reward:
            reward = self._get_rows(tensordict, REWARD_KEY, advice=_TRANSFORM_ADVICE)
        if agent.has_action_mask or (agent.actions.choices and "action_mask" in tensordict):
            action_mask = self._get_rows(tensordict, "action_mask").bool()
        state = agent.forward(state, self._read_observation(tensordict), reward, action_mask)
        self._write_actions(tensordict, state.action)
        outputs = zip(
            [INFORMATION_KEY, *self.state_keys], [agent.information_state(state), *state], strict=True
        )
        for key, value in outputs:
            # Copies, since TorchRL resets rows in place.
            tensordict.set(key, value.reshape(*tensordict.batch_size, -1).clone())
        return tensordict
