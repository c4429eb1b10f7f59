"""Agents and experience that run formats 1 and 2 stored."""

from typing import Any

import torch
from torch import Tensor

from sise_lightning.agent import Agent
from sise_lightning.config.schema import Config
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.builders import build_memory, build_policy
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.legacy import LegacyPolicy, LegacyReservoir
from sise_lightning.models.memory import Memory


def is_legacy_agent(agent: Agent) -> bool:
    return isinstance(agent.memory, LegacyReservoir) or isinstance(agent.policy, LegacyPolicy)


def build_legacy_agent(config: Config, observations: ObservationCodec, actions: ActionCodec) -> Agent:
    """The architecture that formats 1 and 2 gave to `config`, whose migration has kept all sizes."""
    encoder = Encoder(observations, actions, bool(config.observe_reward))
    memory: Memory
    if config.memory.kind == "reservoir":
        assert config.memory.units is not None and config.memory.delays is not None
        memory = LegacyReservoir(encoder.size, config.memory.units, config.memory.delays)
    else:
        memory = build_memory(config, encoder)
    if config.control.kind != "actor-critic":
        return Agent(encoder, memory, build_policy(config, encoder, memory))
    assert config.control.hidden is not None
    return Agent(encoder, memory, LegacyPolicy(memory.size, actions, config.control.hidden))


def migrate_weights(agent: Agent, weights: dict[str, Tensor], stored_format: int) -> dict[str, Tensor]:
    """Format 1 has no `policy.dither`, and acts as the zeros of the newly built `agent` do."""
    if stored_format == 1 and isinstance(agent.policy, LegacyPolicy):
        return {"policy.dither": agent.policy.dither} | weights
    return weights


def convert_experience(experience: dict[str, Any], agent: Agent) -> dict[str, Any]:
    """A checkpoint's `experience` [envs, time], as the columns of a `RolloutCollector`'s rollout for `agent`.

    It has no memory states, which training recomputes, and no action masks, so every option counts as legal.
    """
    is_init = experience["is_init"]
    shape = is_init.shape[:2]
    times = torch.arange(shape[1])[:, None]
    # An episode that began before the stored steps counts from 1, since 0 would mark its start.
    starts = torch.where(is_init, times, -1).cummax(1).values
    columns = experience | {
        "step_count": times - starts,
        "is_valid": torch.ones_like(is_init),
        "state": torch.zeros(*shape, agent.memory.recurrent_size),
    }
    if agent.has_action_mask:
        masks = {"action_mask": torch.ones(*shape, sum(agent.actions.choices), dtype=torch.bool)}
        columns |= masks | {"next": experience["next"] | masks}
    return columns
