"""Opens the environment of a stored run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sise_lightning.envs.batched import BatchedEnv
from sise_lightning.envs.registry import make_env
from sise_lightning.runs.run import Run
from sise_lightning.runs.trust import check_stored_env
from sise_lightning.tabular import FinitePOMDP
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.plugins import PYTHON_PREFIX, get_object_name
from sise_lightning.utils.seeds import Stream, seed_sequence


def get_env_name(env: Any) -> str:
    """What a run records. A file's path is made absolute, so that the run opens from any directory."""
    if not isinstance(env, str | Path):
        return get_object_name(env)
    return str(Path(env).expanduser().resolve()) if str(env).lower().endswith(".pomdp") else str(env)


def get_env_source(run: Run, env: Any = None) -> Any:
    """`env`, or the run's stored environment if that is safe to open."""
    if env is not None:
        return env
    name = run.config.env
    if name.startswith(PYTHON_PREFIX):
        raise InputError(f"'{run.path}' was trained on a Python object, {name}. Pass the environment again.")
    check_stored_env(run)
    return name


def has_problem_changed(run: Run, model: FinitePOMDP | None) -> bool:
    """False for a run that has recorded no fingerprint."""
    return run.fingerprint is not None and (model is None or model.compute_fingerprint() != run.fingerprint)


def check_fingerprint(run: Run, model: FinitePOMDP | None) -> None:
    if has_problem_changed(run, model):
        raise InputError(
            f"'{run.config.env}' has changed since '{run.path}' was trained on it. Restore it, or start a "
            "new run. To score this agent on the changed problem, pass it to evaluate as --env."
        )


@contextmanager
def open_run_env(run: Run, env: Any = None, max_envs: int | None = None) -> Iterator[BatchedEnv]:
    """The run's environment, or `env`, with no more instances than `max_envs` and the run's `num_envs`."""
    config, agent, source = run.config, run.agent, get_env_source(run, env)
    is_run_env = not isinstance(source, str | Path) or get_env_name(source) == config.env
    num_envs = config.num_envs or 1
    opened_env = make_env(
        source,
        min(num_envs, max_envs or num_envs),
        seed_sequence(config.seed, Stream.EVALUATION_ENVS),
        args=config.env_args if is_run_env else None,
        step_limit=config.step_limit if is_run_env else None,
        observe_reward=config.observe_reward,
        default_discount=config.discount,
        workers=config.workers,
        observation_keys=config.observation_keys,
        observation_space=agent.observation_space,
        action_space=agent.action_space,
    )
    with closing(opened_env):
        if env is None:
            check_fingerprint(run, opened_env.task.model)
        yield opened_env
