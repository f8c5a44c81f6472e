"""How `browse` and `trust` find their server, also before there is a configuration file."""

from pathlib import Path
from typing import Any

from cmr_agent.agent.cli.options import load
from cmr_agent.domain.errors import UserError
lazy from cmr_agent.agent.logs import configure_logging
lazy from cmr_agent.config.load import find_config, parse_config
lazy from cmr_agent.config.opcua import OpcUaSettings
lazy from cmr_agent.config.schema import Config
lazy from cmr_agent.config.suggest import closest

_NEW_SOURCE = "plc"


def load_or_defaults(config_path: Path | None) -> Config:
    """With no file anywhere, certificates go to ./state, where a file written in this folder will find them."""
    try:
        path = find_config(config_path)
    except UserError:
        configure_logging()
        return parse_config({}, Path.cwd())
    return load(path)


def find_server(config: Config, server: str, **given: Any) -> tuple[str, OpcUaSettings]:
    """`server` is a source's name or an address. Settings that are given take the place of the source's."""
    sources = {name: each for name, each in config.sources.items() if isinstance(each, OpcUaSettings)}
    name = server if server in sources else next((n for n, each in sources.items() if each.endpoint == server), None)
    if name is None and ":" not in server:
        raise UserError(
            f"{server!r} is neither an address such as opc.tcp://192.0.2.10:4840 nor an OPC UA source in the "
            f"configuration. {closest(server, sources)}"
        )
    table = {"protocol": "opcua", "endpoint": server}
    if name:
        table = sources[name].model_dump(exclude_unset=True, exclude={"tags", "tags_file", "tags_encoding"})
    table |= {key: value for key, value in given.items() if value is not None}
    settings = parse_config({"sources": {_NEW_SOURCE: table}}, Path.cwd(), "This command").sources[_NEW_SOURCE]
    assert isinstance(settings, OpcUaSettings)
    return name or _NEW_SOURCE, settings
