"""Finds and reads the configuration file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
lazy from pydantic.json_schema import GenerateJsonSchema

from cmr_agent.config.schema import Config
from cmr_agent.config.suggest import closest
from cmr_agent.domain.errors import UserError

_DEFAULT_PLACES = (Path("cmr-agent.toml"), Path("/etc/cmr-agent/cmr-agent.toml"))
_MOST_PROBLEMS = 10


def find_config(given: Path | None = None) -> Path:
    named = given or os.environ.get("CMR_AGENT_CONFIG")
    if named:
        return Path(named).absolute()
    for place in _DEFAULT_PLACES:
        if place.exists():
            return place.absolute()
    raise UserError(
        "No configuration file found. Pass --config FILE, set CMR_AGENT_CONFIG, "
        "or write ./cmr-agent.toml with `cmr-agent init`."
    )


def load_config(given: Path | None = None) -> Config:
    path = find_config(given)
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    return parse_config(data, path.parent, str(path))


def parse_config(data: dict[str, Any], folder: Path, origin: str = "The configuration") -> Config:
    """Relative paths start at `folder`."""
    try:
        return Config.model_validate(data, context={"folder": folder})
    except ValidationError as error:
        problems = [_describe(problem) for problem in error.errors()[:_MOST_PROBLEMS]]
        raise UserError(f"{origin}: " + "\n  ".join(problems)) from None


def _describe(problem: ErrorDetails) -> str:
    parts = [str(part) for part in problem["loc"] if part != "[key]"]
    if parts[:1] == ["sources"]:
        del parts[2:3]  # pydantic puts the protocol here
    key = ".".join(parts)
    match problem["type"]:
        case "extra_forbidden" | "unexpected_keyword_argument":
            return f"{key} is not a known key. {closest(parts[-1], _keys_at(problem['loc'][:-1]))}"
        case "missing":
            return f"{key} is missing; add it."
        case "union_tag_not_found" | "union_tag_invalid":
            return f'{key}.protocol must be "opcua" or "modbus".'
        case "string_pattern_mismatch" if "[key]" in problem["loc"] or key == "gateway":
            return f"{key}: a name has up to 64 letters, digits, spaces, dots, dashes and underscores."
    message = problem["msg"].removeprefix("Value error, ").replace("Tuple", "List").replace("tuple", "list")
    return f"{key}{': ' if key else ''}{message.rstrip('.')}."


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    """The keys that the table at this place may have."""

    class Lenient(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

        def emit_warning(self, kind: Any, detail: str) -> None:
            return

    root = Config.model_json_schema(schema_generator=Lenient)

    def tables(node: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in node:
            return tables(root["$defs"][node["$ref"].rpartition("/")[2]])
        options = node.get("anyOf", [])
        return [table for option in options for table in tables(option)] if options else [node]

    def child(node: dict[str, Any], part: int | str) -> Any:
        if "discriminator" in node:
            return {"$ref": node["discriminator"]["mapping"][part]}
        by_pattern = next(iter(node.get("patternProperties", {}).values()), None)
        return node.get("properties", {}).get(part) or by_pattern or node.get("additionalProperties")

    nodes = [root]
    for part in location:
        children = [child(node, part) for node in nodes]
        nodes = [table for each in children if isinstance(each, dict) for table in tables(each)]
    return [key for node in nodes for key in node.get("properties", {})]
