"""Builds the encoder, the memory and the policy that a resolved config names."""

import torch

from sise_lightning.config import papers, sise
from sise_lightning.config.plugins import PluginSettings
from sise_lightning.config.schema import Config
from sise_lightning.envs.spaces import ActionCodec, ObservationCodec
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.belief import Belief
from sise_lightning.models.echo_state import EchoState
from sise_lightning.models.encoder import Encoder
from sise_lightning.models.memory import EncodedMemory, Memory, NoMemory
from sise_lightning.models.plugins import create_plugin_encoder, create_plugin_memory, create_plugin_policy
from sise_lightning.models.policy import Policy
from sise_lightning.models.recurrent import Recurrent
from sise_lightning.models.reservoir import Reservoir
from sise_lightning.models.robust_encoder import RobustEncoder
from sise_lightning.models.stochastic_policy import GaussianPolicy, SoftmaxPolicy
from sise_lightning.models.window import Window


def build_encoder(config: Config, observations: ObservationCodec, actions: ActionCodec) -> Encoder:
    encoder_class = RobustEncoder if config.schedule.kind == "interleaved" else Encoder
    return encoder_class(observations, actions, bool(config.observe_reward))


def _get_encoded_input_size(encoder: Encoder, feature_count: int) -> int:
    return feature_count + encoder.action_size + encoder.observe_reward + 1


def get_memory_input_size(config: Config, encoder: Encoder) -> int:
    if config.encoder.kind == "default":
        return encoder.size
    with torch.random.fork_rng(devices=[]):
        return _get_encoded_input_size(
            encoder, create_plugin_encoder(config.encoder, encoder.observations)[1]
        )


def build_memory(config: Config, encoder: Encoder) -> Memory:
    observation_size = encoder.observations.size
    if config.encoder.kind == "default":
        return _build_memory(config, encoder, observation_size, encoder.size)
    network, feature_count = create_plugin_encoder(config.encoder, encoder.observations)
    memory = _build_memory(config, encoder, feature_count, _get_encoded_input_size(encoder, feature_count))
    return EncodedMemory(network, memory, observation_size, encoder.action_size + encoder.observe_reward)


def _build_memory(config: Config, encoder: Encoder, observation_size: int, input_size: int) -> Memory:
    # The papers' networks read observation, action and reward, which are an input's first columns.
    paper_input_size = observation_size + encoder.action_size + encoder.observe_reward
    match config.memory:
        case sise.ReservoirSettings(units=int(units), delays=int(delays), traces=traces):
            return Reservoir(input_size, units, delays, min(traces, units // 2, observation_size))
        case sise.NoMemorySettings():
            return NoMemory(observation_size)
        case papers.EchoStateSettings():
            return EchoState(paper_input_size, config.memory)
        case papers.RecurrentSettings():
            return Recurrent(paper_input_size, config.memory)
        case papers.WindowSettings(length=length):
            return Window(input_size, length)
        case papers.BeliefSettings(states=int(state_count)):
            return Belief(state_count, encoder.action_size, observation_size - 1)
        case PluginSettings():
            return create_plugin_memory(config.memory, input_size)
    raise ValueError(f"unresolved memory settings: {config.memory}")


def build_policy(config: Config, encoder: Encoder, memory: Memory) -> Policy:
    match config.control, encoder:
        case sise.ActorCriticSettings(hidden=int(hidden_size)), RobustEncoder() as robust_encoder:
            return ActorCriticPolicy(memory.size, robust_encoder, hidden_size)
        case papers.StochasticControlSettings() as settings, _:
            policy_class = GaussianPolicy if encoder.actions.continuous else SoftmaxPolicy
            return policy_class(memory.size, encoder.actions, settings)
        case PluginSettings() as plugin, RobustEncoder() as robust_encoder:
            return create_plugin_policy(plugin, robust_encoder, memory.size)
    raise ValueError(f"unresolved control settings: {config.control}")
