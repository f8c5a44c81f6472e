"""Finds configured tags among the names that a file uses."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from html import unescape
from urllib.parse import unquote

from cmr_agent.domain.errors import UserError

_UNIT = re.compile(r"(.*\S)\s*(?:\(([^()]*)\)|\[([^\[\]]*)\])", re.DOTALL)
_LIKENESSES = 5
_PUNCTUATION = str.maketrans("‘’“”–—", "''\"\"--", "\ufeff\u200b")


def folded(name: str) -> str:
    """Without the differences that saving a file again brings. A leading apostrophe marks text in a spreadsheet."""
    plain = unicodedata.normalize("NFKC", name).translate(_PUNCTUATION)
    return " ".join(plain.casefold().split()).lstrip("'")


def squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def split_unit(name: str) -> tuple[str, str]:
    """Takes a unit in brackets off the end of a name."""
    match = _UNIT.fullmatch(name)
    return (match[1], unescape(unquote(match[2] or match[3] or ""))) if match else (name, "")


def _forms(name: str) -> tuple[str, ...]:
    bare = split_unit(name)[0]
    last_part = re.split(r"[/\\\]]", bare)[-1]
    return name, folded(name), folded(bare), _spaced(bare), folded(last_part)


def _spaced(name: str) -> str:
    return re.sub(r"[-_ ]", "", folded(name))


class Names:
    """`columns` gives each wanted tag the name that files have for it. None wants every name as it stands."""

    def __init__(self, columns: Mapping[str, str] | None) -> None:
        self._everything = columns is None
        self._wanted: list[dict[str, list[str]]] = [{} for _ in range(_LIKENESSES)]
        for tag, column in (columns or {}).items():
            # A file that `export` wrote has the tag's own name.
            for name in dict.fromkeys([column, tag]):
                forms = name, folded(name), folded(name), _spaced(name), folded(name)
                for wanted, form in zip(self._wanted, forms, strict=True):
                    wanted.setdefault(form, []).append(tag)

    def match(self, name: str) -> tuple[int, list[str]]:
        """How loosely the name fits, from 0 for exactly, and the tags that it fits."""
        if self._everything:
            return 0, [name] if name else []
        for looseness, (wanted, form) in enumerate(zip(self._wanted, _forms(name), strict=True)):
            if name and form in wanted:
                return looseness, list(dict.fromkeys(wanted[form]))
        return _LIKENESSES, []

    def count(self, names: Iterable[str]) -> int:
        return 0 if self._everything else sum(bool(self.match(name)[1]) for name in set(names))

    def assign(self, names: Sequence[str], place: str, merge: bool = False) -> dict[str, list[int]]:
        """Each tag's positions among the names. With `merge`, names that differ only in case are one tag."""
        fits: dict[str, list[tuple[int, int]]] = {}
        for position, name in enumerate(names):
            looseness, tags = self.match(name)
            for tag in tags:
                fits.setdefault(tag, []).append((max(looseness, merge), position))
        found = {}
        for tag, candidates in fits.items():
            found[tag] = best = [position for looseness, position in candidates if looseness == min(candidates)[0]]
            if len(best) > 1 and not (merge and len({folded(names[each]) for each in best}) == 1):
                raise UserError(
                    f"In {place}, both {names[best[0]]!r} and {names[best[1]]!r} could be the tag {tag}. "
                    f"Rename one, or give the full name as `column` under [tags.{tag}]."
                )
        return found
