import pytest

from sise_lightning import InputError
from sise_lightning.config.loading import make_config
from sise_lightning.config.migrations import migrate_settings


@pytest.mark.parametrize(
    ("name", "value", "upgrade_step"),
    [
        ("objective.effort", 2, "Use control.effort"),
        ("objective.anchors", None, "Remove it"),
        ("objective.tolerance", 0.1, "Remove it"),
        ("control.caution", 0, "Remove it"),
        ("schedule.first", 500, "Remove it"),
        ("schedule.growth", 2, "Use control.effort"),
        ("control.kind", "natural-actor-critic", "Use 'actor-critic'"),
        ("schedule.kind", "growing", "Use 'interleaved'"),
    ],
)
def test_removed_setting_is_refused_by_name(name, value, upgrade_step):
    with pytest.raises(InputError, match=f"^{name} .*replaced default learner. {upgrade_step}"):
        make_config(None, {name: value})


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        (None, {"objective.prior": 7, "control.learning_rate": 0.5}),
        ("sise-paper", {"objective.tolerance": 0.5, "schedule.anchors": 10}),
    ],
)
def test_current_settings_are_not_migrated(preset, overrides):
    settings = make_config(preset, overrides).model_dump()
    assert migrate_settings(settings) == settings
