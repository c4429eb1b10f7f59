"""The LightningModule that `fit` trains: it alternates collection, fitting and control."""

import logging
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from torch.optim import Optimizer

from sise_lightning.config.schema import Config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.losses.base import Metrics
from sise_lightning.models.belief import Belief
from sise_lightning.runs.agent_builder import build_agent
from sise_lightning.runs.storage import move_to_cpu
from sise_lightning.training.builders import build_losses
from sise_lightning.training.interleaved import InterleavedSchedule
from sise_lightning.training.paper_schedule import PaperSchedule
from sise_lightning.training.phases import ActorCriticModule, FittingModule, advance_global_step
from sise_lightning.training.ranks import SINGLE_PROCESS, Ranks
from sise_lightning.training.schedule import TIMER_NAMES, Schedule
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.seeds import Stream, seed_sequence

log = logging.getLogger("sise_lightning")


class SISEModule(LightningModule):
    """A `training_step` is one cycle of the schedule. An epoch is one round, and logs a row of metrics.

    `config` must be resolved. `checkpoint` holds the result of `create_snapshot`, to continue from.
    """

    schedule: Schedule

    def __init__(
        self,
        config: Config,
        env: BatchedEnv,
        ranks: Ranks = SINGLE_PROCESS,
        checkpoint: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config, self.ranks, self.checkpoint, task = config, ranks, checkpoint, env.task
        self.agent = build_agent(config, task.observations, task.actions, task.has_action_mask)
        self.agent.torchrl_layout = task.torchrl_layout
        if isinstance(self.agent.memory, Belief):  # an oracle; no other learner sees the model
            assert task.model is not None
            self.agent.memory.load_model(task.model)
        is_interleaved = config.schedule.kind == "interleaved"
        reduce_gradients = ranks.average if ranks.size > 1 and not is_interleaved else None
        objective, controller = build_losses(config, self.agent)
        self.fitting = FittingModule(objective, reduce_gradients)
        self.actor_critic = ActorCriticModule(controller, reduce_gradients)
        self.phases = (self.fitting, self.actor_critic)
        # A partial keeps the env, an nn.Module, out of this module's weights and device moves.
        schedule_class = InterleavedSchedule if is_interleaved else PaperSchedule
        self._create_schedule = partial(schedule_class, config, self, env, ranks)
        self.env_device, self.seconds = env.simulator.device, 0.0
        self.run_callbacks: list[Callback] = []  # that record a run under a user's Trainer
        self.round_metrics: dict[str, float] = {}  # empty until the current round has ended

    def configure_optimizers(self) -> list[Optimizer]:
        return [optimizer for phase in self.phases for optimizer in phase.configure_optimizers()]

    def configure_callbacks(self) -> list[Callback]:
        return self.run_callbacks

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        raise InputError(
            "A Lightning checkpoint lacks the replay buffer and the env. Use resume=True, not ckpt_path."
        )

    def _check_trainer(self) -> None:
        trainer = self.trainer
        if hasattr(self, "schedule"):
            raise InputError("A SISEModule is fitted once. To train further, resume its run with more steps.")
        if trainer.min_epochs or trainer.min_steps:
            raise InputError("min_epochs and min_steps would exceed the budget. Set steps= instead.")
        if trainer.world_size != self.ranks.size:
            raise InputError("Give the Trainer devices=1. For several, use fit(trainer={'devices': N}).")
        if self.device.type != self.env_device.type:
            raise InputError(
                f"The Trainer uses '{self.device.type}', and the env is on '{self.env_device.type}'. "
                "Give the Trainer the same accelerator as the setting trainer.accelerator."
            )

    def on_fit_start(self) -> None:
        self._check_trainer()
        self.schedule = self._create_schedule()
        if self.checkpoint:
            try:
                self._load_checkpoint(self.checkpoint)
            except (LookupError, TypeError, RuntimeError) as error:
                raise InputError(
                    "The checkpoint does not hold the learner that the config describes."
                ) from error
            self.checkpoint = None
        self.ranks.broadcast_weights(self)
        self._gather_rank_states()

    def train_dataloader(self) -> range:
        """Only indices: a loader that collected would prefetch, and so use a stale policy."""
        return range(self.schedule.max_round_length)

    def on_train_epoch_start(self) -> None:
        self.round_metrics = {}
        for phase in self.phases:
            phase.metrics = {}

    def training_step(self, *_: Any) -> Metrics:
        """Returns the cycle's losses, and the metrics of a validation."""
        validation_metrics = self.schedule.run_cycle()
        advance_global_step(self.trainer)
        return self.fitting.metrics | self.actor_critic.metrics | validation_metrics

    def on_train_batch_end(self, outputs: Any, *_: Any) -> None:
        """Ends the round when the schedule does, or when the trainer is about to stop."""
        trainer, schedule = self.trainer, self.schedule
        trainer.should_stop |= schedule.is_finished or self.global_step == trainer.max_steps
        if not (schedule.is_round_finished or trainer.should_stop):
            return
        trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True
        self._gather_rank_states()
        metrics = schedule.finish_round()
        self.seconds += sum(metrics[name] for name in TIMER_NAMES)
        self.log_round_metrics({"steps": schedule.step_count, "seconds": self.seconds} | metrics | outputs)
        self._log_scalars({"step": schedule.step_count})  # the loggers' horizontal axis
        if "train_return" not in metrics:  # callbacks that monitor it need it in every epoch
            trainer.callback_metrics["train_return"] = torch.tensor(schedule.episode_log.get_latest_return())

    def log_round_metrics(self, metrics: Metrics) -> None:
        """Adds to the row of the round that has just ended."""
        # Plain numbers, since a checkpoint may hold no NumPy scalar.
        metrics = {name: value if type(value) is int else float(value) for name, value in metrics.items()}
        self.round_metrics |= metrics
        self._log_scalars(metrics)

    def _log_scalars(self, metrics: Metrics) -> None:
        scalars = {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
        self.log_dict(scalars, on_step=False, on_epoch=True, batch_size=1)

    def _gather_rank_states(self) -> None:
        generators = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            generators["cuda"] = torch.cuda.get_rng_state(self.device)
        state = {"schedule": self.schedule.get_rank_state(), "generators": generators}
        self.rank_states = self.ranks.gather(move_to_cpu(state, copy=True))

    def create_snapshot(self) -> dict[str, Any]:
        """A copy of the leader's whole state between two rounds, as tensors and plain data."""
        return {
            "budget": self.config.steps,
            "steps": self.schedule.step_count,
            "seconds": self.seconds,
            "cycle_count": self.global_step,
            "is_complete": self.schedule.is_finished,
            "weights": move_to_cpu(self.state_dict(), copy=True),
            "optimizers": move_to_cpu(
                [phase.step_optimizer.state_dict() for phase in self.phases], copy=True
            ),
            "schedule": self.schedule.state_dict(),
            "episodes": self.schedule.episode_log.state_dict(),
            "rank_states": self.rank_states,
        }

    def _load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        schedule = self.schedule
        schedule.time, self.seconds = -(-checkpoint["steps"] // schedule.num_envs), checkpoint["seconds"]
        schedule.episode_log.load_state_dict(checkpoint["episodes"])
        self.trainer.fit_loop.epoch_progress.increment_by(len(checkpoint["metrics"]))
        if "weights" not in checkpoint:  # written by a learner that has since been replaced
            schedule.add_legacy_experience(checkpoint.pop("experience"))
            schedule.plan_remaining_steps(is_trained=False)
            self._reseed_env()
            schedule.collector.restart_all()
            return
        advance_global_step(self.trainer, checkpoint["cycle_count"])
        is_budget_changed = checkpoint["budget"] != self.config.steps
        weights = checkpoint["weights"]
        if is_budget_changed:  # the number of model rollouts depends on the budget, so they restart
            weights = weights | {
                name: buffer
                for name, buffer in self.named_buffers()
                if name in weights and weights[name].shape[:1] != buffer.shape[:1]
            }
        self.load_state_dict(weights)
        for phase, state in zip(self.phases, checkpoint["optimizers"], strict=True):
            phase.step_optimizer.load_state_dict(state)
        schedule.load_state_dict(checkpoint.pop("schedule"))  # popped to free the copy of the replay buffer
        if is_budget_changed:
            schedule.plan_remaining_steps(is_trained=True)
        self._load_rank_state(checkpoint["rank_states"][self.ranks.rank])

    def _load_rank_state(self, state: dict[str, Any]) -> None:
        if state["schedule"]["collector"]["env"] is None:
            if self.ranks.is_global_zero:
                log.warning("This environment's state cannot be saved, so new episodes start.")
            self._reseed_env()
        self.schedule.load_rank_state(state["schedule"])
        torch.set_rng_state(state["generators"]["cpu"])
        if self.device.type == "cuda" and "cuda" in state["generators"]:
            torch.cuda.set_rng_state(state["generators"]["cuda"], self.device)

    def _reseed_env(self) -> None:
        seed = seed_sequence(
            self.config.seed, Stream.TRAINING_ENVS, self.ranks.rank, self.schedule.step_count
        )
        self.schedule.env.reseed(seed)
