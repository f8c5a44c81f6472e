"""A new bank and new limits for a model whose weights stay."""

from collections.abc import Sequence

from cmr_agent.domain.windows import Run
from cmr_agent.models.arrays import Progress
from cmr_agent.models.fit import finish, usable
from cmr_agent.models.healthy import Healthy
from cmr_agent.models.model import read_model
from cmr_agent.models.training import choose_device


def refit(
    model: bytes, runs: Sequence[Run], progress: Progress | None = None, device: str = "auto", keep: bool = True
) -> bytes:
    learned = read_model(model).learned
    healthy = Healthy(usable(runs, learned.spec), learned.spec, learned.scaling, learned.settings.folds)
    return finish(learned, healthy, choose_device(device), progress)
