from cmr_agent.adapters.datasets import case
from cmr_agent.domain.detector_settings import DetectorSettings
from cmr_agent.models.detector import load
from cmr_agent.models.evaluation.judge import Judge, Verdicts
from cmr_agent.models.fit import fit
from cmr_agent.models.replay import replay


def test_the_default_finds_a_chemical_plants_faults_and_names_the_valve_that_hides_one(data_dir):
    benchmark = case.load(data_dir / "tep")
    (split,), spec = benchmark.splits, benchmark.spec
    detector = load(fit(split.healthy, spec, DetectorSettings(steps=100)))
    result = replay(detector, [trial.run for trial in split.trials])
    figures = Judge(benchmark, split.trials)(Verdicts(result.score, result.alarm))
    assert figures["auroc"] > 0.965
    assert figures["healthy_in_alarm"] <= 0.02
    assert figures["faulty_in_alarm"] >= 0.6
    (hidden,) = (trial for trial in split.trials if trial.faults[-1] == 4)
    assert spec.scored[replay(detector, [hidden.run]).shares[200:].mean(0).argmax()] == "XMV10"
