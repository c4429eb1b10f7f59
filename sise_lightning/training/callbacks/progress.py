"""A progress bar over simulator steps. Lightning's would restart at each round, and count cycles."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from sise_lightning.training.sise_module import SISEModule


class StepProgress(Callback):
    """Shows the simulator steps so far, and the return of the latest exploring episodes."""

    def __init__(self, total_steps: int, first_step: int = 0) -> None:
        self.bar = tqdm(total=total_steps, initial=first_step, unit=" steps", unit_scale=True, leave=False)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        assert isinstance(module, SISEModule)
        if (train_return := module.schedule.episode_log.last_mean_return) is not None:
            self.bar.set_postfix_str(f"return while exploring {train_return:.4g}", refresh=False)
        self.bar.update(module.schedule.step_count - self.bar.n)

    def teardown(self, *_: Any, **__: Any) -> None:
        self.bar.close()

    on_exception = teardown
