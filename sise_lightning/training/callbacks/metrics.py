"""Writes `metrics.csv`."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger

from sise_lightning.runs.storage import write_atomically
from sise_lightning.training.sise_module import SISEModule


class MetricsWriter(Callback):
    """Keeps a CSV file with a row for each round. A resumed run starts with its checkpoint's `rows`."""

    def __init__(self, path: Path, rows: Sequence[dict[str, float]] = ()) -> None:
        self.path, self.rows = path, list(rows)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.rows:
            self._write_file()
        for logger in trainer.loggers:
            if isinstance(logger, CSVLogger):  # it has just erased its own file
                for row in self.rows:
                    logger.log_metrics(dict(row), int(row["steps"]))

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, SISEModule)
        if module.round_metrics:
            self.rows.append(module.round_metrics)
            self._write_file()

    def _write_file(self) -> None:
        text = io.StringIO()
        columns = dict.fromkeys(name for row in self.rows for name in row)
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_atomically(self.path, text.getvalue())
