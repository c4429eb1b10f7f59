"""Callbacks that stop training."""

import signal
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from sise_lightning.training.ranks import Ranks
from sise_lightning.utils.signals import is_main_thread, raise_if_stopped


class SignalHandler(Callback):
    """Takes SIGTERM back from Lightning, which would wait for the cycle to end and then exit with 0."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, *_: Any) -> None:
        if is_main_thread() and self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)

    def on_train_batch_start(self, *_: Any) -> None:
        raise_if_stopped()


class StopBroadcaster(Checkpoint):
    """Gives every rank the decision of the leader's callbacks to stop.

    Lightning calls a `Checkpoint` after all other callbacks, and adds no default one beside it.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks

    def _broadcast_decision(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop = bool(self.ranks.broadcast_int(int(trainer.should_stop)))

    on_train_start = on_train_epoch_start = _broadcast_decision  # type: ignore[assignment]
    on_train_batch_end = on_train_epoch_end = _broadcast_decision  # type: ignore[assignment]


class StopAtStart(Callback):
    """For a resumed run whose budget is spent."""

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = True
