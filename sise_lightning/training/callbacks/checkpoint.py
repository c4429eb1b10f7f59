"""Keeps the state from the end of the latest round, and periodically writes it to the run directory."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from sise_lightning.config.loading import dump_config
from sise_lightning.runs.run import FORMAT, Run, serialize_agent
from sise_lightning.training.callbacks.metrics import MetricsWriter
from sise_lightning.training.schedule import check_finite_weights
from sise_lightning.training.sise_module import SISEModule
from sise_lightning.utils.errors import InputError
from sise_lightning.utils.signals import StopSignal

MAX_WRITE_SHARE = 0.02  # of the time

log = logging.getLogger("sise_lightning")


class RunCheckpoint(Callback):
    """List it after `metrics`. A signal or a fault during a round then costs only that round."""

    def __init__(self, run: Run, metrics: MetricsWriter, count_simulator_steps: Callable[[int], int]) -> None:
        self.run, self.metrics, self.count_simulator_steps = run, metrics, count_simulator_steps
        self.latest: dict[str, Any] | None = None
        self.unwritten: dict[str, Any] | None = None
        self.config_text, self.next_write_time = dump_config(run.config), 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not self.metrics.rows:
            self._take_snapshot(module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if module.round_metrics:
            self._take_snapshot(module)
            if time.monotonic() >= self.next_write_time:
                self._write_snapshot()

    def _take_snapshot(self, module: LightningModule) -> None:
        assert isinstance(module, SISEModule)
        agent, schedule = serialize_agent(module.agent), module.schedule
        check_finite_weights(agent["weights"].values(), schedule.step_count)
        self.latest = self.unwritten = module.create_snapshot() | {
            "agent": agent | {"weights": schedule.best_weights or agent["weights"]},
            "config": self.config_text,
            "metrics": list(self.metrics.rows),
            "format": FORMAT,
            "simulator_steps": self.count_simulator_steps(schedule.step_count),
        }

    def _write_snapshot(self) -> None:
        if self.unwritten is None:
            return
        start_time = time.monotonic()
        self.run.save_checkpoint(self.unwritten)
        self.unwritten, end_time = None, time.monotonic()
        interval = self.run.config.trainer.checkpoint_seconds
        self.next_write_time = end_time + (
            interval and max(interval, (end_time - start_time) / MAX_WRITE_SHARE)
        )

    @contextmanager
    def write_on_exit(self) -> Iterator[None]:
        try:
            yield
        except StopSignal:
            self._write_snapshot()
            log.warning(f"Stopped. To continue, run fit again with --resume and --out '{self.run.path}'.")
            raise
        except Exception:
            if self.unwritten and self.unwritten["steps"]:
                with suppress(InputError):  # the first error is the one to report
                    self._write_snapshot()
            raise
        self._write_snapshot()
