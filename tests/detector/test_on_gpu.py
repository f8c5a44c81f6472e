import numpy as np
import pytest
import torch

from cmr_agent.adapters.plant.faults import IN_RANGE
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.detector import load
from cmr_agent.models.evaluation.judge import auroc
from cmr_agent.models.fit import fit
from cmr_agent.models.replay import replay
from tests.detector.history import plant_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def fitted_on_the_gpu(preset):
    settings = DetectorSettings(preset=preset, steps=200)
    return fit([plant_run(Plant(1), "P3", 4 * 3600)], Plant().specs["P3"], settings, device="cuda")


@pytest.mark.parametrize("preset", ["default", "swat"])
def test_a_model_trained_on_a_gpu_scores_alike_on_a_cpu(preset):
    model, run = fitted_on_the_gpu(preset), plant_run(Plant(2), "P3", 3600)
    on_gpu, on_cpu = load(model, "cuda"), load(model, "cpu")
    np.testing.assert_allclose(replay(on_gpu, [run]).score, replay(on_cpu, [run]).score, rtol=0.01, atol=0.01)
    assert (on_gpu.device, on_gpu.fallback) == ("cuda", None)


def test_a_model_trained_on_a_gpu_finds_a_worn_pump():
    detector = load(fitted_on_the_gpu("default"), "cuda")
    healthy = replay(detector, [plant_run(Plant(2), "P3", 3600)])
    worn = replay(detector, [plant_run(Plant(3, [IN_RANGE["worn pump"][1]]), "P3", 3600)])
    assert auroc(healthy.score, worn.score) >= 0.95
    assert worn.alarms
    assert not healthy.alarms
