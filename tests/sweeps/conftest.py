import pytest

from jaxnn.sweeps.program import Program


@pytest.fixture
def computed_seeds(monkeypatch):
    """The seeds of every run that is computed."""
    recorded, call = [], Program.__call__

    def record_seeds(self, runs, device):
        recorded.extend(runs.seeds.tolist())
        return call(self, runs, device)

    monkeypatch.setattr(Program, "__call__", record_seeds)
    return recorded
