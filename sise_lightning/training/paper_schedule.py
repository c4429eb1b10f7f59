"""The schedule of the papers' methods: each cycle learns from one new batch, and then discards it."""

from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from sise_lightning.agent import AgentState
from sise_lightning.config.papers import OnPolicyScheduleSettings
from sise_lightning.config.schema import Config
from sise_lightning.data.collector import RolloutCollector
from sise_lightning.data.episode_batch import create_episode_batch
from sise_lightning.envs.batched import BatchedEnv, Step
from sise_lightning.losses.base import Metrics
from sise_lightning.losses.episodes import add_states
from sise_lightning.models.stochastic_policy import StochasticPolicy
from sise_lightning.training.episode_log import EPISODE_KEYS
from sise_lightning.training.ranks import SINGLE_PROCESS, Ranks
from sise_lightning.training.round_plan import Round, get_remaining_rounds, plan_rounds
from sise_lightning.training.schedule import Schedule, check_finite_weights

if TYPE_CHECKING:
    from sise_lightning.training.sise_module import SISEModule

CALIBRATION_SAMPLE_SIZE = 8192


class PaperSchedule(Schedule):
    """Each rank learns from its own batch, and the phases average their gradients."""

    def __init__(
        self, config: Config, module: SISEModule, env: BatchedEnv, ranks: Ranks = SINGLE_PROCESS
    ) -> None:
        super().__init__(config, module, env, ranks)
        assert isinstance(module.agent.policy, StochasticPolicy)
        self.policy, self.is_online = module.agent.policy, config.control.kind == "online-actor-critic"
        self.rounds = plan_rounds(config, self.num_envs)
        self.max_round_length = max(plan.batch_count for plan in self.rounds)
        if any(plan.draws > 1 for plan in self.rounds):
            env.track_history()
        self.collector = RolloutCollector(env, module.agent, self._sample_action, env.num_envs)

    @property
    def is_finished(self) -> bool:
        return not self.rounds

    def _sample_action(self, states: Tensor, action_mask: Tensor | None) -> Tensor:
        self.action_mask = action_mask  # the env has replaced it by the time of `_update_online`
        return self.policy.sample(states, action_mask)

    def _sample_uniformly(self, states: Tensor, action_mask: Tensor | None) -> Tensor:
        return self.env.task.actions.sample(len(states), action_mask, device=states.device)

    def _update_online(self, state: AgentState, step: Step) -> None:
        agent = self.module.agent
        next_memory = agent.update_memory(state, step.observation, step.reward[:, None])
        columns = {
            "state": agent.information_state(state),
            "action": state.action,
            "reward": step.reward,
            "next_state": next_memory[:, : agent.memory.size],
            "terminated": step.terminated,
        }
        if self.action_mask is not None:
            columns["action_mask"] = self.action_mask
        self.module.actor_critic.training_step(TensorDict(columns, []))

    def _calibrate_encoder(self, batch: TensorDictBase) -> None:
        encoder, rows = self.module.agent.encoder, batch["source_rows"]
        if len(rows) > CALIBRATION_SAMPLE_SIZE:
            rows = rows[torch.randperm(len(rows), device=rows.device)[:CALIBRATION_SAMPLE_SIZE]]
        encoder.calibrate(
            batch["observation"][rows], batch["observation"][rows + 1], batch["reward"][rows + 1]
        )
        self.ranks.broadcast_weights(encoder)

    def _update(self, plan: Round, batch: TensorDictBase) -> None:
        module, agent = self.module, self.module.agent
        with self.measure_time("fit_seconds"):
            if plan.calibrates:
                self._calibrate_encoder(batch)
            add_states(batch, agent.encoder, agent.memory)
            if plan.fits:
                module.fitting.training_step(batch)
            if plan.recomputes_states:
                add_states(batch, agent.encoder, agent.memory)
                latest_rows = batch["source_rows"].view(self.env.num_envs, -1)[:, -1]
                self.collector.set_memory(batch["state"][latest_rows])
        if plan.improves and not self.is_online:
            with self.measure_time("control_seconds"):
                module.actor_critic.training_step(batch)

    def _anneal_learning_rates(self) -> None:
        """The factor depends only on the step count, so a resumed run needs no scheduler state."""
        settings = self.config.schedule
        assert isinstance(settings, OnPolicyScheduleSettings)
        if not settings.annealing:
            return
        factor = min(1.0, (1 - self.step_count / self.config.steps) / settings.annealing)
        for phase in self.module.phases:
            for optimizer in phase.step_optimizer.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = factor * group.setdefault("initial_lr", group["lr"])

    def run_cycle(self) -> Metrics:
        self._anneal_learning_rates()
        plan, collector = self.rounds[0], self.collector
        previous_state, previous_reward = collector.state, collector.reward
        with self.measure_time("collect_seconds"):
            rollout = collector.rollout(
                plan.length,
                self._sample_uniformly if plan.is_uniform else None,
                self._update_online if self.is_online and plan.improves else None,
                plan.draws,
            )
            self.time += plan.length * plan.draws
            outcomes = self.ranks.gather_rollouts(rollout.select(*EPISODE_KEYS), torch.device("cpu"))
            if self.ranks.is_global_zero:
                self.episode_log.add_rollout(outcomes)
        if plan.fits or plan.calibrates or not self.is_online:
            self._update(plan, create_episode_batch(rollout, previous_state, previous_reward))
        check_finite_weights(self.module.agent.parameters(), self.step_count)
        self.is_round_finished = plan.batch_count == 1
        self.rounds[:1] = [] if self.is_round_finished else [plan._replace(batch_count=plan.batch_count - 1)]
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": [plan._asdict() for plan in self.rounds]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._set_rounds([Round(**plan) for plan in state["rounds"]])

    def plan_remaining_steps(self, is_trained: bool) -> None:
        """Takes the end of the plan that this budget would have had from the start."""
        rounds = get_remaining_rounds(plan_rounds(self.config, self.num_envs), self.time)
        if rounds and not is_trained:  # the first batch sets the normalizers
            first_round = rounds[0]
            rounds[:1] = [first_round._replace(batch_count=1, calibrates=True, recomputes_states=True)]
            if first_round.batch_count > 1:
                rounds.insert(1, first_round._replace(batch_count=first_round.batch_count - 1))
        self._set_rounds(rounds)

    def _set_rounds(self, rounds: list[Round]) -> None:
        self.rounds, self.max_round_length = rounds, max((plan.batch_count for plan in rounds), default=0)
