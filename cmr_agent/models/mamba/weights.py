"""What every back end is given."""

from typing import NamedTuple

from torch import Tensor


class Weights(NamedTuple):
    """A block's parameters, in mamba-ssm's shapes."""

    in_proj: Tensor  # (2 * d_inner, d_model): the signal, then the gate
    conv: Tensor  # (d_inner, 1, d_conv)
    conv_bias: Tensor  # (d_inner,)
    x_proj: Tensor  # (dt_rank + 2 * d_state, d_inner): the low-rank step, then B, then C
    dt_proj: Tensor  # (d_inner, dt_rank)
    dt_bias: Tensor  # (d_inner,)
    a_log: Tensor  # (d_inner, d_state)
    skip: Tensor  # (d_inner,)
    out_proj: Tensor  # (d_model, d_inner)
