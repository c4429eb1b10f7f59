"""LightningModules that are ready for the user's own `Trainer`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sise_lightning.agent import Agent
from sise_lightning.api.finishing import finish_job
from sise_lightning.config.loading import collect_settings, make_config
from sise_lightning.config.schema import Config
from sise_lightning.config.trainer import TrainerSettings
from sise_lightning.runs.run import Run
from sise_lightning.training.callbacks.stopping import SignalHandler, StopAtStart
from sise_lightning.training.data_module import ReplayDataModule, collect_random_steps
from sise_lightning.training.isolation import isolate_learner
from sise_lightning.training.job import (
    create_job,
    create_run_callbacks,
    get_training_config,
    open_new_env,
    resume_job,
)
from sise_lightning.training.phases import FittingModule
from sise_lightning.training.ranks import SINGLE_PROCESS
from sise_lightning.training.sise_module import SISEModule
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.isolation import isolate_torch_state
from sise_lightning.utils.seeds import Stream, seed_sequence
from sise_lightning.utils.signals import stop_on_signals

_TRAINER_ARGUMENTS = ("devices", "num_nodes", "precision", "max_steps", "loggers")


def _collect_module_settings(config: str | Path | Config | None, overrides: dict[str, Any]) -> dict[str, Any]:
    settings = collect_settings(config, overrides)
    trainer = make_config(None, {"trainer": settings.get("trainer")}).trainer
    for name in _TRAINER_ARGUMENTS:
        if getattr(trainer, name) != getattr(TrainerSettings(), name):
            raise InputError(
                f"trainer.{name} configures the Trainer that fit creates. Configure your own instead."
            )
    return settings


def _enter_learner_context(config: Config, stack: ExitStack) -> None:
    seed, device = seed_sequence(config.seed, Stream.LEARNER), SINGLE_PROCESS.get_device(config.trainer)
    stack.enter_context(isolate_learner(seed, config.trainer.threads, device))


@contextmanager
def start_run(
    env: Any = None,
    *,
    config: str | Path | Config | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    report: bool = True,
    **settings: Any,
) -> Iterator[tuple[SISEModule, Run]]:
    """`fit` without its `Trainer`: yields a module for one `trainer.fit`, and its run.

    The arguments are those of `fit`. The module stops the Trainer when the budget is spent, and the end of
    the block scores the agent and finishes the run.
    """
    settings = _collect_module_settings(config, settings)
    output_directory = None if out is None else Path(out).expanduser()
    with stop_on_signals(), isolate_torch_state(), ExitStack() as stack:
        job = (resume_job if resume else create_job)(env, settings, output_directory, SINGLE_PROCESS, stack)
        if job.run.config.trainer.ranks > 1:
            raise InputError(f"'{job.run.path}' was trained on several ranks, so only fit can resume it.")
        training_config = get_training_config(job)
        learning_curve, metrics, run_checkpoint = create_run_callbacks(job, training_config or job.run.config)
        with run_checkpoint.write_on_exit(), ExitStack() as learner_stack:
            _enter_learner_context(job.run.config, learner_stack)
            if training_config is None:
                module = SISEModule(job.run.config, job.env)
                module.run_callbacks = [StopAtStart()]
            else:
                module = SISEModule(training_config, job.env, checkpoint=job.checkpoint)
                module.run_callbacks = [SignalHandler(), learning_curve, metrics, run_checkpoint]
            yield module, job.run
        finish_job(job, run_checkpoint.latest, report)


def prepare_fitting(
    env: Any = None, *, config: str | Path | Config | None = None, **settings: Any
) -> tuple[Agent, FittingModule, ReplayDataModule]:
    """An untrained agent, the module that fits its memory, and `steps` random steps of `env` to fit it on.

    The arguments are those of `fit`. The policy stays untrained: use the agent's `observe`, not `act`.
    """
    requested = make_config(None, _collect_module_settings(config, settings))
    if requested.schedule.kind != "interleaved" or requested.objective.kind == "none":
        raise InputError("prepare_fitting needs objective.kind 'kernel-density', or a user's own objective.")
    with isolate_torch_state(), ExitStack() as stack:
        resolved, opened_env = open_new_env(
            requested, requested.env if env is None else env, SINGLE_PROCESS, stack
        )
        _enter_learner_context(resolved, stack)
        module = SISEModule(resolved, opened_env).to(opened_env.simulator.device)
        buffer = collect_random_steps(opened_env, module.agent, resolved.steps)
    return module.agent, module.fitting, ReplayDataModule(buffer)
