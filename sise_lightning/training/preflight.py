"""The checks and adjustments of a config that precede the creation of a run directory."""

import logging

from sise_lightning.config.schema import Config
from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.training.round_plan import plan_rounds, scale_to_budget
from sise_lightning.utils.errors import InputError

MAX_STEPS = 10**10
MIN_STEPS_PER_ENV = 8
MAX_BATCH_NUMBERS = 2**27

log = logging.getLogger("sise_lightning")


def check_budget(config: Config) -> None:
    """Needs no env, so that a huge `num_envs` is refused before it is opened."""
    assert config.num_envs is not None
    num_envs = config.num_envs * config.trainer.ranks
    if config.steps > MAX_STEPS:
        raise InputError(f"steps={config.steps:,} is more than the {MAX_STEPS:,} that a run can plan.")
    if config.steps // num_envs < MIN_STEPS_PER_ENV:
        raise InputError(f"steps={config.steps} is too few for {num_envs} environments: lower num_envs.")
    if config.schedule.kind == "alternating":
        scale_to_budget(config.schedule, config.steps, num_envs)


def _resolve_belief(config: Config, env: BatchedEnv) -> Config:
    if env.task.model is None:
        raise InputError(f"memory.kind 'belief' needs a finite POMDP, and '{config.env}' is not one.")
    if config.observe_reward:
        raise InputError("memory.kind 'belief' does not read rewards. Set observe_reward to false.")
    memory = config.memory.model_copy(update={"states": env.task.model.n_states})
    return config.model_copy(update={"memory": memory})


def _adapt_paper_schedule(config: Config, env: BatchedEnv) -> Config:
    task, requested, num_envs = env.task, config.schedule, env.num_envs * config.trainer.ranks
    if task.actions.choices and task.actions.continuous_size:
        raise InputError(
            f"control.kind '{config.control.kind}' cannot choose discrete and continuous actions together. "
            "Use the default method."
        )
    batch_size = max(plan.length * plan.draws for plan in plan_rounds(config, num_envs)) * env.num_envs
    if batch_size * task.observations.size > MAX_BATCH_NUMBERS:
        raise InputError(
            f"A batch of {batch_size:,} observations would hold more than {MAX_BATCH_NUMBERS:,} numbers. "
            "Lower schedule.batch, schedule.anchors or schedule.draws."
        )
    if requested.kind != "alternating" or config.objective.kind == "none":
        return config
    scaled = scale_to_budget(requested, config.steps, num_envs)
    if scaled.draws > 1:
        try:
            env.track_history()
        except InputError as error:
            raise InputError(f"{error} That is --schedule.draws 1.") from None
    if scaled != requested:
        log.warning(
            f"To fit {config.steps:,} steps in {num_envs} environments, Algorithm 1 takes "
            f"N = {scaled.anchors:,} anchors and L = {scaled.draws:,} draws, "
            f"not {requested.anchors:,} and {requested.draws:,}."
        )
    return config.model_copy(update={"schedule": scaled})


def adapt_config(config: Config, env: BatchedEnv) -> Config:
    """The resolved `config`, with the sizes that `env` and the budget decide. Refuses what cannot run."""
    check_budget(config)
    if config.memory.kind == "belief":
        config = _resolve_belief(config, env)
    return config if config.schedule.kind == "interleaved" else _adapt_paper_schedule(config, env)
