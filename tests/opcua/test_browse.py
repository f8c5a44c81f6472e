import asyncio
import json
import tomllib

import pytest
from asyncua import ua

from cmr_agent.adapters.opcua.browse import find_variables
from cmr_agent.adapters.opcua.snippet import source_table, tag_list
from cmr_agent.config.load import parse_config
from cmr_agent.domain.errors import UserError
from tests.opcua.peer import collecting, eventually, node, settings_for
from tests.support.processes import cli

pytestmark = pytest.mark.asyncio(loop_scope="module")
AWKWARD = '=cmd|"a\\b"\x1b[2J\n/x'


async def build_plant(peer):
    plant = await peer.folder("Plant")
    for number in (1, 2):
        pump = await peer.folder(f"Pump {number}", plant)
        await pump.add_variable(plant.nodeid.NamespaceIndex, "Speed", 100.0 * number)
    await pump.add_reference(plant.nodeid, ua.NodeIds.HasNotifier, bidirectional=False)  # a loop
    await peer.set_unit(await peer.add("LIT301", 812.5, parent=plant), "mm")
    await peer.add("Label", "pump", ua.VariantType.String, plant)
    await peer.add("Vibration", [0.0] * 8, parent=plant)
    await peer.add(AWKWARD, 7.0, parent=plant)


async def test_printed_configuration_collects_what_was_listed(peer, tmp_path):
    await build_plant(peer)
    settings = settings_for(peer.port)
    variables = await find_variables(settings, tmp_path)
    expected = {"LIT301": 812.5, "Pump_1.Speed": 100, "Pump_2.Speed": 200, "cmd_a_b_2J_x": 7}
    assert {each.name for each in variables} == {*expected, "Label", "Vibration"}
    (tmp_path / "tags.csv").write_text(tag_list(variables))
    pasted = tomllib.loads(source_table("line 1", settings, variables))
    listed = {"sources": {"line 1": pasted["sources"]["line 1"] | {"tags": {}, "tags_file": "tags.csv"}}}
    by_path = settings_for(peer.port, {each.name: each.path for each in variables if each.name in expected})
    for source in (*(parse_config(data, tmp_path).sources["line 1"] for data in (pasted, listed)), by_path):
        async with collecting(source, tmp_path) as plc:
            await eventually(lambda plc=plc: {tag: plc.last(tag) for tag in plc.source.tags} == expected)


async def test_a_search_matches_paths_in_any_case_and_a_folder_narrows_it(peer, tmp_path):
    await build_plant(peer)

    async def paths(**options):
        return [each.path for each in await find_variables(settings_for(peer.port), tmp_path, **options)]

    assert await paths(search="pump*SPEED") == ["/Plant/Pump 1/Speed", "/Plant/Pump 2/Speed"]
    assert await paths(under="/Plant/Pump 1") == ["/Plant/Pump 1/Speed"]
    with pytest.raises(UserError, match="Did you mean Plant"):
        await paths(under="/Plants")


async def test_the_command_takes_an_address_or_a_source(peer, tmp_path):
    await build_plant(peer)
    endpoint = settings_for(peer.port).endpoint

    def browse(*arguments, **options):
        return asyncio.to_thread(cli, "browse", *arguments, cwd=tmp_path, **options)

    assert 'It offers "none"' in (await browse(endpoint, check=False)).stderr
    listing = (await browse(endpoint, "--security", "none")).stdout
    assert ["/Plant/LIT301", "Double", "812.5", "mm", node("LIT301")] in map(str.split, listing.splitlines())
    assert "\x1b" not in listing
    (tmp_path / "cmr-agent.toml").write_text((await browse(endpoint, "--security", "none", "--toml")).stdout)
    assert [each["unit"] for each in json.loads((await browse("plc", "lit3", "--json")).stdout)] == ["mm"]
