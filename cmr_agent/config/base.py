"""What every table of the configuration has in common."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, ValidationInfo

_SHORTEST_PERIOD = Fraction(1, 64000)
_LONGEST_PERIOD = 7 * 86400


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path.expanduser()


def exact_period(value: object) -> Fraction:
    """The simple fraction that a number such as 0.04 or 1.5625e-5, or a text such as "1/64000", stands for."""
    try:
        period = Fraction(str(value)).limit_denominator(1_000_000)
    except ValueError, ZeroDivisionError:
        raise ValueError('give a number of seconds, or a fraction in quotes such as "1/64000"') from None
    if not _SHORTEST_PERIOD <= period <= _LONGEST_PERIOD:
        raise ValueError(f"give a number of seconds from 1/64000 to {_LONGEST_PERIOD}")
    return period


FilePath = Annotated[Path, AfterValidator(_beside_the_file)]
Period = Annotated[Fraction, PlainValidator(exact_period)]
