"""The mamba-ssm back end: the authors' CUDA scan, on our weights."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor

from cmr_agent.domain.errors import UserError
from cmr_agent.models.mamba import reference
from cmr_agent.models.mamba.weights import Weights


def mix(x: Tensor, w: Weights) -> Tensor:
    if not x.is_cuda:
        raise UserError("The mamba-ssm back end needs a GPU. Choose the auto back end.")
    return reference.mix(x, w, scan)


def scan(u: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """mamba-ssm keeps time last."""
    y: Tensor = selective_scan_fn(u.mT, dt.mT, a.to(torch.float32), b.mT, c.mT)
    return y.mT
