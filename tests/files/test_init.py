import asyncio
import json
import socket
import tomllib
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from asyncua import ua

import cmr_agent
from cmr_agent.adapters.files.writer import sample_table
from cmr_agent.adapters.plant.plant import Plant
from cmr_agent.agent.proposal.naming import suggested_role
from cmr_agent.config.load import load_config, parse_config
from tests.files.support import run, tank
from tests.opcua.peer import serving
from tests.support.processes import cli


def proposed(data):
    return parse_config(tomllib.loads(cmr_agent.propose(data)), Path())


@pytest.mark.parametrize("name", ["batadal", "tep", "zema_pump", "ball_screw"])
def test_public_cases_get_their_causes_and_period(data_dir, tmp_path, name):
    case = json.loads((data_dir / name / "case.json").read_text())
    run("init", data_dir / name / "healthy.parquet", "--out", tmp_path / "new.toml")
    [stage] = load_config(tmp_path / "new.toml").stages.values()
    assert list(stage.causes) == case["causes"]
    assert stage.period_s == Fraction(str(case["period_s"]))
    assert len(stage.effects) >= 0.9 * len(case["effects"])


def test_loop_numbers_make_stages_and_a_cause_may_reach_into_another():
    plant = Plant(0)
    table = pl.DataFrame({each.name: each for frame in plant.advance(20_000).values() for each in sample_table(frame)})
    stages = proposed(table).stages
    assert {name: set(stage.effects) for name, stage in stages.items()} == {
        name: set(spec.effects) for name, spec in plant.specs.items()
    }
    assert {"P101", "P201"} <= set(stages["P2"].causes)


def test_with_no_other_hint_the_tag_that_leads_is_the_cause():
    random = np.random.default_rng(0)
    leader = np.convolve(random.normal(size=3000), 0.8 ** np.arange(30))[:3000]
    table = tank(3000).select("time", a=np.roll(leader, 1) + random.normal(0, 0.1, 3000), b=leader)
    assert proposed(table).stages["plant"].causes == ("b",)


def test_what_is_left_out_is_listed_with_its_reason():
    row = pl.int_range(pl.len())
    table = tank(2000).with_columns(
        spare=7.5, hours=row, Attack=row // 1000, twin="flow", rare=pl.when(row < 99).then("flow"), note=pl.lit("x")
    )
    with pytest.warns(UserWarning, match="2,000 cells with text such as 'x'"):
        left_out = cmr_agent.propose(table).partition("# Left out:")[2]
    for reason in (
        "spare: never moves",
        "hours: only ever rises",
        "Attack: named like a label",
        "twin: a copy of flow",
        "rare: has a value only 5%",
        "note: holds no numbers",
    ):
        assert reason in left_out


def test_odd_names_stay_text():
    name = 'flow "A"\\\n[stages.x] (m³/h)'
    config = proposed(tank(500).rename({"flow": name}))
    assert [stage.effects for stage in config.stages.values()] == [(name,)]
    assert config.tags[name].unit == "m³/h"


def test_an_existing_configuration_is_kept(tmp_path):
    tank(500).write_csv(tmp_path / "a.csv")
    (tmp_path / "mine.toml").write_text("# mine")
    assert "--force" in run("init", tmp_path / "a.csv", "--out", tmp_path / "mine.toml", fails=True).stderr
    assert (tmp_path / "mine.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("MV101", "cause"),
        ("P-301A", "cause"),
        ("FIC101.SP", "cause"),
        ("FIC101.PV", "effect"),
        ("DPIT301", "effect"),
        ("[default]Pump 1/MotorCurrent", "effect"),
        ("Pump speed (rpm)", "cause"),
        ("Flow (m3/h)", "effect"),
        ("AmbientTemp", "context"),
        ("Normal/Attack", "bookkeeping"),
        ("P_J280", None),
    ],
)
def test_names(name, role):
    assert suggested_role(name) == role


async def test_a_server_gives_sources_and_stages_that_pass_the_check(tmp_path):
    async with serving() as peer:
        folder = await peer.folder("Line")
        await peer.add("Dosing", True, ua.VariantType.Boolean, folder)
        await peer.set_unit(await peer.add("FIT101", 2.5, parent=folder), "l/min")
        await peer.add("Recipe", "A", ua.VariantType.String, folder)
        address, out = f"opc.tcp://127.0.0.1:{peer.port}", tmp_path / "new.toml"
        await asyncio.to_thread(cli, "init", address, "--security", "none", "--out", out)
        await asyncio.to_thread(cli, "check", "--config", out)
    config = load_config(out)
    assert (config.stage("plant").causes, config.stage("plant").effects) == (("Dosing",), ("FIT101",))
    assert config.tags["FIT101"].unit == "l/min"
    assert "Recipe: of type String" in out.read_text()


def test_an_unreachable_server_writes_nothing(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = cli("init", f"opc.tcp://{address}", "--out", tmp_path / "new.toml", check=False)
    assert done.returncode
    assert address in done.stderr
    assert not (tmp_path / "new.toml").exists()
