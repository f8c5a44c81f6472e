"""Runs methods over a benchmark's splits and seeds, and sums up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean, stdev

from cmr_agent.domain.benchmark import Benchmark
from cmr_agent.models.arrays import Progress, part_of
from cmr_agent.models.evaluation.judge import Figures, Judge
from cmr_agent.models.evaluation.methods import Method, Task
from cmr_agent.models.fit import usable


@dataclass(frozen=True)
class Result:
    data: str
    method: str
    group: str
    runs: list[Figures] = field(default_factory=list)  # by split, then by seed

    @property
    def mean(self) -> Figures:
        return {key: fmean(run[key] for run in self.runs) for key in self.runs[0]}

    @property
    def deviation(self) -> float | None:
        """Of the AUROC."""
        return stdev(run["auroc"] for run in self.runs) if len(self.runs) > 1 else None


def compare(
    benchmark: Benchmark, methods: Sequence[Method], seeds: Sequence[int], progress: Progress | None = None
) -> list[Result]:
    jobs = [(method, seed) for method in methods for seed in (seeds if method.seeded else seeds[:1])]
    total, results = len(jobs) * len(benchmark.splits), dict[str, Result]()
    for index, split in enumerate(benchmark.splits):
        judge, healthy = Judge(benchmark, split.trials), usable(split.healthy, benchmark.spec)
        tested = [trial.run for trial in split.trials]
        for done, (method, seed) in enumerate(jobs, index * len(jobs)):
            shown = _named(part_of(progress, done / total, (done + 1) / total), f"{benchmark.name}: {method.name}")
            shown(0, "")
            for name, verdicts in method.run(Task(healthy, tested, benchmark.spec, seed, shown)).items():
                results.setdefault(name, Result(benchmark.name, name, method.group)).runs.append(judge(verdicts))
    return list(results.values())


def _named(progress: Progress, name: str) -> Progress:
    return lambda done, _: progress(done, name)


def error_ratios(results: Sequence[Result]) -> dict[str, float]:
    """Each method's 1 - AUROC over that of the best classic baseline, as a geometric mean over the data sets.

    Data on which a classic baseline is perfect is left out, and so is a method that did not run on all the rest.
    """
    least: dict[str, float] = {}
    for result in results:
        if result.group == "classic":
            least[result.data] = min(least.get(result.data, 1.0), 1 - result.mean["auroc"])
    least = {data: error for data, error in least.items() if error > 0}
    ratios = defaultdict(list)
    for result in results:
        if result.data in least:
            ratios[result.method].append((1 - result.mean["auroc"]) / least[result.data])
    return {
        method: geometric_mean(each) if all(each) else 0.0 for method, each in ratios.items() if len(each) == len(least)
    }
