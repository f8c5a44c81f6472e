"""Help with a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


def closest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the likeliest name, or else lists the choices."""
    by_lower = {each.lower(): each for each in sorted(known)}
    if match := get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7):
        return f"Did you mean {by_lower[match[0]]}?"
    names = list(by_lower.values())
    if not names:
        return "There are none."
    return f"Choose from {', '.join(names[:_MOST_LISTED])}{' and more' if len(names) > _MOST_LISTED else ''}."
