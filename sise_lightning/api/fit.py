"""`fit`: from an environment and a config to a run directory."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from sise_lightning.api.finishing import finish_job
from sise_lightning.config.loading import collect_settings, merge_settings
from sise_lightning.config.schema import Config
from sise_lightning.runs.run import Run
from sise_lightning.training import launch
from sise_lightning.training.job import create_job, resume_job, train_job
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.isolation import isolate_torch_state
from sise_lightning.utils.signals import stop_on_signals


def _list_instances(name: str, value: Any, item_class: type) -> list[Any]:
    """`value` is one instance of `item_class`, several, None or False."""
    items = [] if value is None or value is False else list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(item, item_class) for item in items):
        raise InputError(f"{name}= takes instances of Lightning's {item_class.__name__}, not {value!r}.")
    return items


def fit(
    env: Any = None,
    *,
    config: str | Path | Config | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
    report: bool = True,
    callbacks: Callback | Iterable[Callback] | None = None,
    logger: Logger | Iterable[Logger] | None = None,
    **settings: Any,
) -> Run:
    """Trains an agent and returns its run.

    `env` is a plugin's name, a `.pomdp` path, `gym:ID`, `module:callable`, a callable or a `FinitePOMDP`.
    `settings` override `config`, a preset or file: `steps=50_000`, `memory={"units": 64}`.
    `encoder`, `memory`, `objective` and `control` may each be a class, or `{"kind": CLASS, **arguments}`.
    `resume=True` continues the run in `out`. `report=False` omits `report.html`.
    `callbacks` and `logger` go to Lightning's `Trainer` on rank 0. A run that a callback stops is finished.
    SIGINT and SIGTERM save a checkpoint, then raise KeyboardInterrupt or SystemExit(143).
    Under torchrun only rank 0 returns; the others exit when training ends.
    """
    callback_list = _list_instances("callbacks", callbacks, Callback)
    logger_list = _list_instances("logger", logger, Logger)
    ranks, torchrun_settings = launch.detect_torchrun()
    settings = merge_settings(collect_settings(config, settings), torchrun_settings)
    output_directory = None if out is None else Path(out).expanduser()
    with stop_on_signals(), isolate_torch_state(), ExitStack() as stack:
        with launch.join_process_group(ranks):
            if not ranks.is_global_zero:
                launch.run_follower(ranks, env)
                raise SystemExit(0)
            job = (resume_job if resume else create_job)(env, settings, output_directory, ranks, stack)
            checkpoint = train_job(job, ranks, progress, callback_list, logger_list)
        finish_job(job, checkpoint, report)
    return job.run
