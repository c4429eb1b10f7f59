"""The default schedule: many cycles of a few env steps and one update of each phase, on a replay buffer."""

import math
from typing import TYPE_CHECKING, Any

from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sise_lightning.config.constants import CONSTANTS
from sise_lightning.config.schema import Config
from sise_lightning.data.collector import RolloutCollector
from sise_lightning.data.exploration import Explorer
from sise_lightning.data.replay_buffer import SLICE_ROWS, ReplayBuffer
from sise_lightning.data.restarts import RestartRule
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.losses.base import Metrics, Progress
from sise_lightning.models.actor_critic import ActorCriticPolicy
from sise_lightning.models.plugins import PluginPolicy
from sise_lightning.runs.migrations import convert_experience
from sise_lightning.training.builders import get_hidden_size
from sise_lightning.training.episode_log import EPISODE_KEYS
from sise_lightning.training.ranks import SINGLE_PROCESS, Ranks
from sise_lightning.training.schedule import Schedule, check_finite_weights
from sise_lightning.training.validation import AgentSelector, compute_episode_returns

if TYPE_CHECKING:
    from sise_lightning.training.sise_module import SISEModule

VALIDATION_FRACTIONS = (0.35, 0.55, 0.7, 0.85, 1.0)  # of the steps to be taken, at which a validation ends
ROUND_COUNT, MAX_ROUND_LENGTH = 20, 200
MIN_EXTENSION_CYCLES = 48
MAX_RESUMED_FRACTION = 0.7  # an extension restarts the smooth schedules no later, so that it still learns
MAX_ROLLOUT_NUMBERS = 2**23  # observations and states in one call of the collector
_COUNTERS = (
    "first_time",
    "first_fraction",
    "cycle_count",
    "cycle_index",
    "validation_index",
    "validation_count",
    "max_episode_length",
)


class InterleavedSchedule(Schedule):
    """All ranks collect. The leader keeps the transitions, learns, and sends the agent's weights back."""

    def __init__(
        self, config: Config, module: SISEModule, env: BatchedEnv, ranks: Ranks = SINGLE_PROCESS
    ) -> None:
        super().__init__(config, module, env, ranks)
        assert config.schedule.kind == "interleaved"
        agent, task = module.agent, env.task
        assert isinstance(agent.policy, ActorCriticPolicy | PluginPolicy)
        self.task, self.effort = task, getattr(config.control, "effort", 1.0)
        self.validation_share = config.schedule.validation_share
        self.score_discount = (
            config.discount if task.score == "discounted" and config.discount is not None else 1.0
        )
        max_steps = config.steps if ranks.is_global_zero else 0
        self.buffer = ReplayBuffer(task, agent.memory.recurrent_size, self.num_envs, max_steps, module.device)
        self.explorer = Explorer(agent.policy, env.num_envs).to(module.device)
        self.collector = RolloutCollector(
            env, agent, self.explorer.forward, env.num_envs, self.explorer.reset
        )
        step_size = self.num_envs * (task.observations.size + agent.memory.state_size)
        self.max_rollout_length = max(1, MAX_ROLLOUT_NUMBERS // step_size)
        self.total_time = config.steps // self.num_envs
        self.warmup_time = min(
            max(SLICE_ROWS, int(CONSTANTS.warmup_share * self.total_time)), self.total_time // 2
        )
        self.max_episode_length = 0  # the buffer's, which only the leader fills
        self.plan_remaining_steps(is_trained=False)
        self.restart_rule = None
        if self.score_discount < 1 and env.supports_partial_reset:
            self.restart_rule = RestartRule(agent.policy, env.num_envs, self.score_discount, module.device)

    def plan_remaining_steps(self, is_trained: bool) -> None:
        spent_fraction = self.time / self.total_time if is_trained else 0.0
        growth = get_hidden_size(self.config) / CONSTANTS.hidden_size
        full_count = CONSTANTS.cycle_rate * self.config.steps**0.5 * growth**0.5
        count = max((1 - spent_fraction) * full_count, min(full_count, MIN_EXTENSION_CYCLES))
        self.cycle_count = math.ceil(self.effort * count)
        self.first_time, self.first_fraction = self.time, min(spent_fraction, MAX_RESUMED_FRACTION)
        self.cycle_index = self.validation_index = self.validation_count = 0
        self.selector = AgentSelector()

    @property
    def max_round_length(self) -> int:  # type: ignore[override]
        return min(MAX_ROUND_LENGTH, math.ceil(self.cycle_count / ROUND_COUNT))

    @property
    def is_finished(self) -> bool:
        return self.cycle_index >= self.cycle_count

    @property
    def best_weights(self) -> dict[str, Tensor] | None:
        return self.selector.best_weights

    def _collect(self, length: int, is_exploring: bool = True, **options: Any) -> TensorDictBase:
        """Adds `length` steps of each env to the buffer. The leader gets all ranks' `EPISODE_KEYS`."""
        outcomes = []
        with self.measure_time("collect_seconds"):
            for start in range(0, length, self.max_rollout_length):
                rollout = self.collector.rollout(min(self.max_rollout_length, length - start), **options)
                rollout = self.ranks.gather_rollouts(rollout, self.module.device)
                if self.ranks.is_global_zero:
                    self.buffer.extend(rollout)
                    self.episode_log.add_rollout(rollout, is_exploring)
                outcomes.append(rollout.select(*EPISODE_KEYS))
            self.max_episode_length = self.ranks.broadcast_int(self.buffer.max_episode_length)
        self.time += length
        return outcomes[0] if len(outcomes) == 1 else TensorDict.cat(outcomes, 1)

    def _plan_validation(self) -> tuple[int, int]:
        """The start time and the length of the next validation. The length is 0 if none is affordable."""
        span, max_count = self.total_time - self.first_time, len(VALIDATION_FRACTIONS)
        available_time = int(self.validation_share * span)
        episode_length = self.task.step_limit or self.max_episode_length
        episode_length = min(episode_length, 2 * self.max_episode_length)
        length = max(1, min(available_time, max(available_time // max_count, episode_length)))
        count = min(available_time // length, max_count)
        # With few validations, the later ones are taken. A single one would have nothing to be compared with.
        index = max_count - 1 if self.is_finished else max(self.validation_index, max_count - count)
        if self.validation_index >= max_count or (count < 2 and not self.validation_count):
            return self.total_time, 0
        self.validation_index = index
        end = min(int(VALIDATION_FRACTIONS[index] * span), span - (max_count - 1 - index) * length)
        start = max(self.time, self.first_time + end - length)
        return start, min(length, self.total_time - start)

    def _validate(self, length: int) -> Metrics:
        agent, config = self.module.agent, self.config
        self.collector.restart_all()
        rollout = self._collect(length, is_exploring=False, select_action=agent.policy.forward)
        self.validation_index += 1
        self.validation_count += 1
        latest_start = max(0, length - self.max_episode_length)
        returns = compute_episode_returns(rollout, self.score_discount, latest_start)
        self.selector.add_candidate(returns, agent.state_dict())
        metrics = {"validation_return": float(returns.mean())}
        if config.episodes and config.trainer.curve_points and not self.env.is_tensor_env:
            assert config.discount is not None
            for name, discount in (("deployed_discounted_return", config.discount), ("deployed_return", 1.0)):
                metrics[name] = float(compute_episode_returns(rollout, discount, latest_start).mean())
        return metrics

    def _update(self, fraction: float) -> None:
        buffer, module = self.buffer, self.module
        progress = Progress(
            fraction, len(buffer), buffer.max_episode_length, buffer.terminations_at_max_length >= 3
        )
        with self.measure_time("fit_seconds"):
            module.fitting.loss.set_progress(progress)
            batch = module.fitting.training_step(buffer.sample())["batch"]
            buffer.update_states(batch["index"], batch["state"])
        with self.measure_time("control_seconds"):
            module.actor_critic.loss.set_progress(progress)
            module.actor_critic.training_step(batch)
        check_finite_weights(module.agent.parameters(), self.step_count)  # or the env would get NaN actions

    def run_cycle(self) -> Metrics:
        """Collects up to this cycle's share of the budget, then updates both phases once."""
        self.cycle_index += 1
        cycle_fraction = self.cycle_index / self.cycle_count
        fraction = self.first_fraction + (1 - self.first_fraction) * cycle_fraction
        if self.time < self.warmup_time:
            self._collect(self.warmup_time - self.time, select_action=self.explorer.sample_uniformly)
        validation_start, validation_length = self._plan_validation()
        is_last_validation = validation_start + validation_length >= self.total_time
        start_time = max(self.first_time, self.warmup_time)
        due_time = start_time + int(cycle_fraction * (self.total_time - validation_length - start_time))
        if not self.max_episode_length:  # a migrated run may have kept no transitions
            due_time = max(due_time, self.time + 1)
        self.explorer.set_progress(fraction)
        if (length := min(due_time, validation_start) - self.time) > 0:
            self._collect(length, should_restart=self.restart_rule)
        if self.ranks.is_global_zero:
            self._update(fraction)
        self.ranks.broadcast_weights(self.module.agent)
        is_validation_due = validation_length > 0 and (
            self.is_finished or (due_time >= validation_start and not is_last_validation)
        )
        self.is_round_finished = (
            is_validation_due or self.is_finished or self.cycle_index % self.max_round_length == 0
        )
        return self._validate(validation_length) if is_validation_due else {}

    def get_rank_state(self) -> dict[str, Any]:
        return super().get_rank_state() | {"explorer": dict(self.explorer.named_buffers(recurse=False))}

    def load_rank_state(self, state: dict[str, Any]) -> None:
        for name, buffer in self.explorer.named_buffers(recurse=False):
            buffer.copy_(state["explorer"][name])
        super().load_rank_state(state)

    def state_dict(self) -> dict[str, Any]:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return counters | {"buffer": self.buffer.state_dict(), "selector": self.selector.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, state[name])
        self.selector.load_state_dict(state["selector"])
        if self.ranks.is_global_zero:
            self.buffer.load_state_dict(state["buffer"])

    def add_legacy_experience(self, experience: dict[str, Any]) -> None:
        if experience:
            columns = convert_experience(experience, self.module.agent)
            self.buffer.extend(TensorDict(columns, columns["action"].shape[:2]).to(self.module.device))
        self.max_episode_length = self.ranks.broadcast_int(self.buffer.max_episode_length)
