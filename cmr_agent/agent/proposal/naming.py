"""What a tag's name suggests: ISA instrument letters, controller suffixes and plain words."""

import re
from typing import Literal

Role = Literal["cause", "effect", "context", "bookkeeping"]

# The first that fits wins, so "pump speed setpoint" is a cause and "pump flow" an effect.
_WORDS: list[tuple[Role, str]] = [
    (
        "bookkeeping",
        r"label|attack|att flag|anomal(y|ous)|fault|class|target class|heartbeat|watchdog|unnamed|index|row",
    ),
    ("bookkeeping", r"segment|alarm|batch id|id|counter|totali[sz]er|time|timestamp|date"),
    ("effect", r"error|deviation"),
    ("cause", r"sp|set ?point|cmd|command|demand|op|co|ref|reference|xmv|enable|duty"),
    ("context", r"ambient|outdoor|outside|weather"),
    ("effect", r"pv|xmeas|flow|level|press(ure)?|temp(erature|f|c)?|vib(ration)?|accel(eration)?|current|ph|torque"),
    ("effect", r"(dp|[acdfjlpqstvwz])(it|t|i|e)|dp|ls[hl]{1,2}|conductivity|turbidity|humidity"),
    ("cause", r"mv|xv|hv|sv|uv|cv|mov|sov|[flpt]c?v|vfd|vsd|eps|pump|valve|motor|fan|heater|damper|agitator|mixer"),
    ("cause", r"load|power|speed|rpm|opening|state|status|running"),
]
_NUMBERED_DRIVE = re.compile(r"(?:^|[^a-z])[pmv]-?\d{2,4}[a-d]?$")


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z][a-z]|[A-Z]{2})", r"\1 \2", name).lower())


def suggested_role(name: str) -> Role | None:
    # A path's folders name the machine, and its last part the signal.
    signal = re.split(r"[/\\\]]", name.rstrip("]"))[-1] if not re.search(r"[(\[][^()]*[)\]]$", name) else name
    text = " ".join(word for word in words(re.sub(r"\s[(\[][^()]*[)\]]$", "", signal)) if word.isalpha())
    for role, pattern in _WORDS:
        if re.search(rf"(?:^| )(?:{pattern})(?: |$)", text):
            return role
    return "cause" if _NUMBERED_DRIVE.search(signal.lower()) else None


def family(name: str) -> str:
    """Shared by names that differ only in their numbers, such as S_PU1 and S_PU9."""
    return re.sub(r"\d+", "#", name)


def area(name: str) -> str | None:
    """The plant area that a name places its tag in: a folder, or the hundreds of a loop number."""
    if loop := re.fullmatch(r"[A-Za-z]{1,5}[-_]?([1-9])\d\d[A-Za-z]?", name):
        return f"P{loop[1]}"
    folder = re.fullmatch(r"(?:\[\w*\])?(.+)[/\\.][^/\\.]+", re.sub(r"\s[(\[].*[)\]]$", "", name))
    prefix = folder or re.match(r"([A-Za-z]+[-_ ]?\d+)[_ ]", name)
    return re.sub(r"[^\w\-]+", "_", prefix[1]).strip("_-")[-60:] or None if prefix else None
