import os

import click
import pytest
from click.testing import CliRunner

from cmr_agent.agent.cli import main
from tests.support.processes import cli


def commands(group=main, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        yield (*path, name)
        if isinstance(command := group.get_command(context, name), click.Group):
            yield from commands(command, (*path, name))


def test_every_command_has_help():
    for path in commands():
        result = CliRunner().invoke(main, [*path, "--help"])
        assert (result.exit_code, result.output.startswith("Usage:")) == (0, True), path


@pytest.mark.parametrize("command", ["--help", "status", "alarms"])
def test_quick_commands_do_not_import_torch(tmp_path, command):
    (tmp_path / "cmr-agent.toml").write_text('[stages.P3]\ncauses = ["P301"]\neffects = ["FIT301"]\n')
    imports = cli(command, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in modules
    assert not modules & {"torch", "numba", "polars", "asyncua"}
