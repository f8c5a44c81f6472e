"""How the Triton kernels hand values on: in one array of (plane, token, channel), since each allocation costs time."""

# mypy: disable-error-code="no-untyped-def"
import triton
import triton.language as tl

U, DT, GATE, Y = map(tl.constexpr, range(4))
SCORING_PLANES = 4
# Before the convolution, before its SiLU, and the slope of the step's softplus.
SIGNAL, RAW, DT_SLOPE = map(tl.constexpr, range(4, 7))
TRAINING_PLANES = 7

D_Y, D_GATE, D_U, D_DT = map(tl.constexpr, range(4))
GRADIENT_PLANES = 4


@triton.jit
def plane(first, which: tl.constexpr, tokens, D: tl.constexpr):
    """From pointers into the first plane to the same places in another."""
    return first + tokens.to(tl.int64) * (which * D)
