import json

import pytest

from cmr_agent.adapters.model_store import ModelStore, Version
from tests.plant.processes import simulating
from tests.support.processes import cli, free_port


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    config = tmp_path_factory.mktemp("plant") / "plant.toml"
    with simulating(config, "--period=0.1"):
        yield config.read_text()


def check(folder, text, *options):
    (folder / "cmr-agent.toml").write_text(text)
    return cli("check", *options, cwd=folder, check=False)


def test_every_tag_is_shown_with_value_quality_rate_and_clock_offset(plant, tmp_path, postgres_url):
    done = check(tmp_path, f'database = "{postgres_url}"\n{plant}', "--byte-orders")
    assert done.returncode == 0, done.stderr
    readings, orders = (
        {row[at]: row for row in map(str.split, part.splitlines())}
        for at, part in zip((1, 0), done.stdout.split("\n\n"), strict=True)
    )
    source, _, level, unit, quality, rate, _, offset, *_ = readings["LIT301"]
    assert (source, unit, quality) == ("plc", "mm", "good")
    assert 400 < float(level) < 900 and float(rate) == pytest.approx(10, rel=0.1) and abs(float(offset)) < 2
    assert (readings["MV301"][0], readings["MV301"][4]) == ("drive", "good")
    assert orders["TAG"][-4:] == ["ABCD", "CDAB", "BADC", "DCBA"]
    assert orders["MV301"][3] == readings["MV301"][2] != orders["MV301"][4]


def test_each_problem_is_named_and_the_other_tags_are_still_read(plant, tmp_path):
    ModelStore(tmp_path / "state").add("P1", b"not a model", Version(created=0))
    text = (
        plant.replace("s=FIT301", "s=FIT310").replace("address = 8,", "address = 800,").replace('"AIT201"]', '"AIT9"]')
    )
    done = check(tmp_path, f'database = "postgresql://cmr@127.0.0.1:{free_port()}/cmr"\n{text}', "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and not report["ok"] and "5 problems" in done.stderr
    for words in (
        ("FIT301", "BadNodeIdUnknown"),
        ("MV301", "exception 2"),
        ("AIT9", "no source"),
        ("P1", "model"),
        ("Cannot use",),
    ):
        assert any(all(word in problem for word in words) for problem in report["problems"]), words
    assert {tag for tag, reading in report["tags"].items() if reading["quality"] != "good"} == {"FIT301", "MV301"}


def test_unreachable_servers_give_a_message_each(tmp_path):
    text = f"""
    [sources.plc]
    protocol = "opcua"
    endpoint = "opc.tcp://127.0.0.1:{free_port()}"
    security = "none"
    tags.A = "ns=2;s=A"
    [sources.drive]
    protocol = "modbus"
    endpoint = "tcp://127.0.0.1:{free_port()}"
    tags.B = {{ table = "coil", address = 0 }}
    """
    done = check(tmp_path, text)
    assert (done.returncode, done.stdout) == (1, "")
    assert "sources.plc" in done.stderr and "sources.drive: cannot connect" in done.stderr
    assert "sources.plc" not in check(tmp_path, text, "--source=drive").stderr
