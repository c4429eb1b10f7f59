"""A run from its creation or reopening to its last checkpoint."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger

from sise_lightning.config.loading import check_round_trip, make_config
from sise_lightning.config.plugins import get_part_classes
from sise_lightning.config.schema import Config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.evaluation.run_env import check_fingerprint, get_env_name, get_env_source
from sise_lightning.runs.locking import check_directory_is_empty, create_run, reopen_run
from sise_lightning.runs.paper_checkpoints import convert_paper_checkpoint
from sise_lightning.runs.resuming import begin_resume, make_resumed_config, read_checkpoint
from sise_lightning.runs.run import CHECKPOINT, FORMAT, LOGS, METRICS, Run
from sise_lightning.runs.trust import select_loggers
from sise_lightning.training import launch
from sise_lightning.training.callbacks.checkpoint import RunCheckpoint
from sise_lightning.training.callbacks.learning_curve import LearningCurve
from sise_lightning.training.callbacks.metrics import MetricsWriter
from sise_lightning.training.callbacks.progress import StepProgress
from sise_lightning.training.defaults import resolve_config, resolve_num_envs
from sise_lightning.training.extension import get_training_budget
from sise_lightning.training.loggers import create_loggers
from sise_lightning.training.loop import open_training_env, train_agent
from sise_lightning.training.memory_estimate import check_memory_limit, wrap_memory_errors
from sise_lightning.training.preflight import adapt_config, check_budget
from sise_lightning.training.ranks import Ranks
from sise_lightning.utils.errors import InputError


class Job(NamedTuple):
    """A locked run and its opened env, ready to train."""

    run: Run
    source: Any
    env: BatchedEnv
    loggers: list[dict[str, Any]]
    checkpoint: dict[str, Any] | None = None


def _make_directory_name(env_name: str) -> str:
    last_component = re.split(r"[:/\\]", env_name)[-1]
    return re.sub(r"[^\w.-]+", "", re.sub(r"(?i)\.pomdp$", "", last_component)).lstrip(".") or "run"


def _open_env(config: Config, source: Any, ranks: Ranks, stack: ExitStack, **spaces: Any) -> BatchedEnv:
    if config.trainer.num_nodes > 1 and ranks.size == 1:
        raise InputError(
            f"trainer.num_nodes is {config.trainer.num_nodes}, so torchrun must start fit on each machine. "
            f"For this machine alone, give --trainer.num_nodes 1 --trainer.devices {config.trainer.ranks}."
        )
    check_round_trip(config)
    check_budget(config)
    return stack.enter_context(closing(open_training_env(config, source, ranks, **spaces)))


def open_new_env(requested: Config, source: Any, ranks: Ranks, stack: ExitStack) -> tuple[Config, BatchedEnv]:
    """The resolved config and its env, which `stack` closes."""
    config = requested.model_copy(
        update={"env": get_env_name(source), "num_envs": resolve_num_envs(requested)}
    )
    env = _open_env(config, source, ranks, stack)
    if env.is_tensor_env and (num_envs := resolve_num_envs(requested, env.task.step_limit)) != env.num_envs:
        config = config.model_copy(update={"num_envs": num_envs})
        env = stack.enter_context(closing(open_training_env(config, source, ranks)))
    config = adapt_config(resolve_config(config.model_copy(update={"num_envs": env.num_envs}), env.task), env)
    check_memory_limit(config, env.task, ranks.get_device(config.trainer))
    return config, env


def create_job(
    source: Any, settings: Mapping[str, Any], out: Path | None, ranks: Ranks, stack: ExitStack
) -> Job:
    """`stack` holds the env and the lock."""
    requested = make_config(None, settings)
    source = requested.env if source is None else source
    if out is not None:
        check_directory_is_empty(out)
    config, env = open_new_env(requested, source, ranks, stack)
    new_run = create_run(
        out,
        _make_directory_name(config.env),
        config,
        asked_schedule=requested.schedule.model_dump(),
        requested_num_envs=requested.num_envs,
        fingerprint=None if env.task.model is None else env.task.model.compute_fingerprint(),
    )
    return Job(stack.enter_context(new_run), source, env, config.trainer.loggers)


def resume_job(
    source: Any, settings: Mapping[str, Any], out: Path | None, ranks: Ranks, stack: ExitStack
) -> Job:
    """Like `create_job`. Nothing in the run changes until every check has passed."""
    if out is None:
        raise InputError("--resume needs --out, the directory of the run.")
    run = stack.enter_context(reopen_run(out, **get_part_classes(settings)))
    source = settings.get("env") if source is None else source
    config = make_resumed_config(run, {**settings, "env": None if source is None else get_env_name(source)})
    source, checkpoint = get_env_source(run, source), read_checkpoint(run, config)
    if checkpoint and checkpoint["format"] < FORMAT and "weights" in checkpoint:
        checkpoint = convert_paper_checkpoint(checkpoint)
    trainer_settings = settings.get("trainer") or {}
    are_loggers_requested = trainer_settings.get("loggers") is not None
    loggers = select_loggers(run, config.trainer.loggers, are_loggers_requested)
    spaces = {}
    if checkpoint:
        agent = run.deserialize_agent(checkpoint["agent"], CHECKPOINT)
        agent = run.agent if run.summary else agent  # a damaged agent.pt is refused before training
        spaces = {"observation_space": agent.observation_space, "action_space": agent.action_space}
    env = _open_env(config, source, ranks, stack, **spaces)
    check_fingerprint(run, env.task.model)
    if env.num_envs != config.num_envs:
        raise InputError(f"'{out}' was trained with num_envs {config.num_envs}; this env has {env.num_envs}.")
    check_memory_limit(config, env.task, ranks.get_device(config.trainer))
    if run.is_finished and checkpoint:
        # A run that a callback or `max_steps` stopped is extended by any budget or limit that is given.
        has_limit = trainer_settings.get("max_steps") is not None
        is_continued = not checkpoint.get("is_complete", True) and (has_limit or settings.get("steps"))
        if is_continued:
            run.update_manifest(is_extending=True)
        if (is_continued or config.steps > run.config.steps) and not has_limit:
            config = config.model_copy(
                update={"trainer": config.trainer.model_copy(update={"max_steps": None})}
            )
    begin_resume(run, config, checkpoint, env.task)
    return Job(run, source, env, loggers, checkpoint)


def _set_checkpoint_directories(callbacks: Sequence[Callback], run: Run) -> None:
    """A `ModelCheckpoint` without `dirpath` would write to the Trainer's temporary root directory."""
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            select_loggers(run, [{"kind": "checkpoints"}], are_requested=True)  # refuses links in `LOGS`
            callback.dirpath = str(run.path.resolve() / LOGS / "checkpoints")


def get_training_config(job: Job) -> Config | None:
    """The run's config with the budget that training may spend. None if that is already spent."""
    run, checkpoint, config = job.run, job.checkpoint, job.run.config
    if run.summary:
        config = config.model_copy(update={"steps": get_training_budget(run, job.env)})
    if checkpoint and (
        run.is_finished
        or config.steps - checkpoint["steps"] < job.env.num_envs * config.trainer.ranks
        or (checkpoint.get("is_complete") and checkpoint["budget"] == config.steps)
    ):
        return None
    return config


def create_run_callbacks(job: Job, config: Config) -> tuple[LearningCurve, MetricsWriter, RunCheckpoint]:
    """They write the learning curve, `metrics.csv` and the checkpoints, in this order."""
    env, checkpoint, learning_curve = job.env, job.checkpoint, LearningCurve(config, job.env)
    first_step, first_count = (checkpoint["steps"], checkpoint["simulator_steps"]) if checkpoint else (0, 0)

    def count_simulator_steps(training_steps: int) -> int:
        other_ranks = (training_steps - first_step) * (config.trainer.ranks - 1) // config.trainer.ranks
        return first_count + env.step_count + other_ranks + learning_curve.step_count

    metrics = MetricsWriter(job.run.path / METRICS, checkpoint["metrics"] if checkpoint else ())
    return learning_curve, metrics, RunCheckpoint(job.run, metrics, count_simulator_steps)


def train_job(
    job: Job, ranks: Ranks, progress: bool, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> dict[str, Any] | None:
    """Spends the training budget. Returns the last checkpoint, or None if no step was left."""
    run, checkpoint, config = job.run, job.checkpoint, get_training_config(job)
    if config is None:
        ranks.broadcast(None)
        return None
    _set_checkpoint_directories(callbacks, run)
    loggers = [*loggers, *create_loggers(job.loggers, run.path)]
    learning_curve, metrics, run_checkpoint = create_run_callbacks(job, config)
    callbacks = [learning_curve, metrics, run_checkpoint, *callbacks]
    with run_checkpoint.write_on_exit(), wrap_memory_errors(), ExitStack() as followers:
        if ranks.size < config.trainer.ranks:
            ranks = followers.enter_context(launch.start_local_followers(config.trainer.ranks, job.source))
        launch.send_job(ranks, config, checkpoint)
        if progress:
            callbacks.append(StepProgress(config.steps, checkpoint["steps"] if checkpoint else 0))
        train_agent(config, job.env, loggers, callbacks, ranks, checkpoint)
    return run_checkpoint.latest
