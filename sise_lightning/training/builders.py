"""Builds the objective and the controller that a config names."""

from sise_lightning.agent import Agent
from sise_lightning.config.constants import CONSTANTS
from sise_lightning.config.schema import Config
from sise_lightning.losses.actor_critic import ActorCriticLoss
from sise_lightning.losses.base import PhaseLoss
from sise_lightning.losses.kernel_density import KernelDensityLoss
from sise_lightning.losses.online_actor_critic import OnlineActorCriticLoss
from sise_lightning.losses.plugins import PluginControllerLoss, PluginObjectiveLoss
from sise_lightning.losses.predictor import PredictorLoss
from sise_lightning.losses.reinforce import ReinforceLoss
from sise_lightning.losses.scalar_density import ScalarDensityLoss
from sise_lightning.losses.unrolling import UnrollingObjective
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.plugins import Objective, PluginPolicy, create_part
from sise_lightning.models.robust_encoder import RobustEncoder
from sise_lightning.models.stochastic_policy import StochasticPolicy


def get_hidden_size(config: Config) -> int:
    """The controller's width. A user's controller counts as the default one."""
    return getattr(config.control, "hidden", None) or CONSTANTS.hidden_size


def _get_model_batch_size(config: Config, agent: Agent) -> int:
    """0 where the density cannot generate all that the agent's next step reads, or only roughly."""
    observations = agent.observations
    if (
        observations.continuous
        or len(observations.categorical) > 1
        or agent.observe_reward
        or agent.has_action_mask
    ):
        return 0
    return int(CONSTANTS.batch_size / (1 + config.steps / CONSTANTS.model_samples))


def _build_default_losses(config: Config, agent: Agent) -> tuple[PhaseLoss, PhaseLoss]:
    control, density = config.control, None
    assert isinstance(agent.encoder, RobustEncoder) and config.discount is not None
    width = get_hidden_size(config)
    objective = UnrollingObjective(agent.encoder, agent.memory)
    if config.objective.kind == "kernel-density":
        # Narrow on small tasks, where the density overfits first, and as wide as the critic on large ones.
        hidden_size = max(1, min(width, width**2 // (2 * CONSTANTS.hidden_size)))
        objective = KernelDensityLoss(config.objective, agent.encoder, agent.memory, hidden_size)
        density = objective.density
    parts = (agent.encoder, agent.memory, config.discount)
    if config.objective.kind == "plugin":
        sizes = (agent.memory.size, agent.observations.size, agent.encoder.action_size)
        objective = PluginObjectiveLoss(create_part("objective", config.objective, Objective, *sizes), *parts)
    if isinstance(agent.policy, PluginPolicy):
        return objective, PluginControllerLoss(agent.policy.controller, *parts)
    assert control.kind == "actor-critic" and isinstance(agent.policy, ActorCriticPolicy)
    model_batch_size = _get_model_batch_size(config, agent) if control.use_model else 0
    return objective, ActorCriticLoss(control, agent.memory, agent.policy, density, model_batch_size)


def _build_paper_objective(config: Config, agent: Agent) -> PhaseLoss:
    if config.objective.kind == "scalar-density":
        return ScalarDensityLoss(config.objective, agent.encoder, agent.memory)
    if config.objective.kind == "ais":
        return PredictorLoss(config.objective, agent.encoder, agent.memory)
    return PhaseLoss()


def _build_paper_controller(config: Config, agent: Agent) -> PhaseLoss:
    control, policy, discount = config.control, agent.policy, config.discount
    assert isinstance(policy, StochasticPolicy) and discount is not None
    if control.kind == "reinforce":
        return ReinforceLoss(control, agent.encoder, agent.memory, policy, discount)
    assert control.kind == "online-actor-critic"
    return OnlineActorCriticLoss(control, agent.encoder, agent.memory.size, policy, discount)


def build_losses(config: Config, agent: Agent) -> tuple[PhaseLoss, PhaseLoss]:
    """The objective and the controller for a resolved `config`."""
    if config.schedule.kind == "interleaved":
        return _build_default_losses(config, agent)
    return _build_paper_objective(config, agent), _build_paper_controller(config, agent)
