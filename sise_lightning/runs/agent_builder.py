"""Builds the agent that a run's config describes."""

from sise_lightning.agent import Agent
from sise_lightning.config.schema import Config
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.builders import build_encoder, build_memory, build_policy


def build_agent(
    config: Config, observations: ObservationCodec, actions: ActionCodec, has_action_mask: bool = False
) -> Agent:
    """An untrained agent for a resolved `config`."""
    encoder = build_encoder(config, observations, actions)
    memory = build_memory(config, encoder)
    return Agent(encoder, memory, build_policy(config, encoder, memory), has_action_mask)
