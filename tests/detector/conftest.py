import pytest

from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.detector import load
from cmr_agent.models.fit import fit
from tests.detector.history import plant_run


@pytest.fixture(scope="session")
def spec():
    return Plant().specs["P3"]


@pytest.fixture(scope="session")
def model(spec):
    return fit([plant_run(Plant(1), "P3", 4 * 3600)], spec, DetectorSettings(steps=200))


@pytest.fixture(scope="session")
def detector(model):
    return load(model)


@pytest.fixture(scope="session")
def healthy():
    """Running that the model has not seen."""
    return plant_run(Plant(2), "P3", 2 * 3600)
