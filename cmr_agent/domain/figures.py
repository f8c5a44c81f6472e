"""Measured values as people read them."""


def figure(value: float, digits: int = 3) -> str:
    """To this many significant digits or, from a thousand on, whole. Only extremes get an exponent."""
    rounded = float(f"{value:.{digits}g}") + 0
    return f"{value:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:g}"
