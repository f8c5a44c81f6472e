import json

import pytest
from click.testing import CliRunner

from cmr_agent.adapters.users import Role, Users
from cmr_agent.agent.cli import main
from cmr_agent.domain.time import DAY, NEVER
from tests.hmi.served import PASSWORD
from tests.support.processes import cli


@pytest.fixture
def config(tmp_path):
    (tmp_path / "cmr-agent.toml").write_text("")
    return tmp_path / "cmr-agent.toml"


def test_a_user_is_added_changed_and_removed(config):
    def run(*arguments, **options):
        return cli("users", *arguments, "--config", config, **options).stdout

    users = Users(config.parent / "state")
    run("add", "Anna Ö", "--role", "operator", input=f"{PASSWORD}\n")
    assert users.by_password(" anna ö", PASSWORD).role == "operator"
    assert users.by_password("Anna Ö", PASSWORD + " ") is None
    token = run("token", "anna ö", "--expires", "2d").strip()
    assert users.by_token(token, DAY)[0].name == "Anna Ö"
    assert users.by_token(token, NEVER - 1) is None
    run("role", "anna ö", "engineer")
    assert json.loads(run("list", "--json")) == [{"name": "Anna Ö", "role": "engineer", "password": True, "tokens": 1}]
    run("remove", "anna ö")
    assert users.by_token(token, DAY) is None


@pytest.mark.parametrize(
    ("arguments", "typed", "message"),
    [
        (["add", "otto"], "short", "10 to 256 characters"),
        (["add", "otto"], "", "10 to 256 characters"),
        (["add", "ANNA"], PASSWORD, "already a user"),
        (["add", "=cmd|x"], PASSWORD, "cannot be a user name"),
        (["password", "ana"], PASSWORD, "Did you mean anna?"),
    ],
)
def test_mistakes_get_one_message_and_change_nothing(config, monkeypatch, arguments, typed, message):
    monkeypatch.setattr("cmr_agent.agent.cli.options.configure_logging", lambda: None)
    users = Users(config.parent / "state")
    users.add("anna", Role.VIEWER, None)
    before = users.all()
    result = CliRunner().invoke(main, ["users", *arguments, "--config", str(config)], input=typed)
    assert (result.exit_code, message in result.stderr) == (1, True)
    assert users.all() == before


def test_a_damaged_file_is_named_and_not_overwritten(config):
    path = config.parent / "state" / "hmi" / "users.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"version": 2, "users": []}')
    done = cli("users", "add", "anna", "--no-password", "--config", config, check=False)
    assert f"{path} is damaged or from a newer version" in done.stderr
    assert path.read_text() == '{"version": 2, "users": []}'
