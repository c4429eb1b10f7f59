import pytest

from sise_lightning.evaluation import state_quality


@pytest.fixture(autouse=True)
def shorten_traces(monkeypatch):
    """These tests need a report, and not its precision."""
    monkeypatch.setattr(state_quality, "STEP_COUNT", 960)
