"""A server's variables as configuration to paste."""

import csv
import io
from collections.abc import Sequence

import tomlkit
from tomlkit.items import Item

from cmr_agent.adapters.opcua.browse import Variable
from cmr_agent.config.opcua import OpcUaSettings


def source_table(name: str, settings: OpcUaSettings, variables: Sequence[Variable]) -> str:
    """A `[sources.NAME]` table. Arrays are written as comments, since only a person knows what they hold."""
    heading = f"sources.{tomlkit.key(name).as_string()}"
    chosen = settings.model_dump(mode="json", exclude_defaults=True, exclude={"tags", "tags_file", "tags_encoding"})
    lines = [f"[{heading}]", *(f"{key} = {_value(value).as_string()}" for key, value in chosen.items())]
    lines += ["", f"[{heading}.tags]"]
    for variable in variables:
        key, node = tomlkit.key(variable.name).as_string(), tomlkit.string(variable.node).as_string()
        note = ", ".join(filter(None, (variable.data_type, variable.unit, variable.description)))
        if variable.numeric and variable.array:
            lines.append(f"# {key} = {{ node = {node}, rate_hz = ... }}  # {note}: set rate_hz, or element")
        elif variable.numeric:
            lines.append(f"{key} = {node}  # {note}")
    return "\n".join(lines) + "\n"


def tag_list(variables: Sequence[Variable]) -> str:
    """A `tags_file`. No cell can start a formula: names are letters and digits, and node ids start with a letter."""
    text = io.StringIO()
    rows = [(each.name, each.node) for each in variables if each.numeric and not each.array]
    csv.writer(text, lineterminator="\n").writerows([("tag", "node"), *rows])
    return text.getvalue()


def _value(value: object) -> Item:
    if not isinstance(value, dict):
        return tomlkit.item(value)
    table = tomlkit.inline_table()
    table.update(value)
    return table
