from functools import wraps

import pytest
from lightning.pytorch import Trainer

from sise_lightning.api import compare as compare_module
from sise_lightning.config.schema import Config

MAX_TRAINER_STEPS = 10


@pytest.fixture(scope="module")
def small_budget():
    """Lowers the budget of every validated config and every Trainer. Comparisons take one seed and job."""
    validate_config, compare, fit_trainer = Config.model_validate, compare_module.compare, Trainer.fit

    def validate_and_lower_budget(settings):
        config = validate_config(settings)
        changes = {"steps": 1000, "episodes": 2, "num_envs": config.num_envs or 10}
        changes["trainer"] = config.trainer.model_copy(update={"curve_points": 1})
        if config.control.kind == "actor-critic":
            changes["control"] = config.control.model_copy(update={"effort": 0.02})
        return config.model_copy(update=changes)

    @wraps(compare)
    def compare_on_one_seed(*args, **kwargs):
        comparison = compare(*args, **kwargs | {"seeds": 1, "jobs": 1})
        assert comparison.missing().empty, comparison.missing()["reason"].tolist()
        return comparison

    def fit_with_few_steps(trainer, *args):
        trainer.fit_loop.epoch_loop.max_steps = min(trainer.max_steps, MAX_TRAINER_STEPS)
        fit_trainer(trainer, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Config, "model_validate", validate_and_lower_budget)
        patch.setattr(compare_module, "compare", compare_on_one_seed)
        patch.setattr(Trainer, "fit", fit_with_few_steps)
        yield
