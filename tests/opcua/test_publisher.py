import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest
from asyncua import ua

from cmr_agent.adapters.opcua.browse import find_variables
from cmr_agent.adapters.opcua.certificates import Identity, TrustFolder, thumbprint
from cmr_agent.adapters.opcua.published import STATE_CODES, folders
from cmr_agent.adapters.opcua.publisher import NAMESPACE, publish
from cmr_agent.config.publish import PublishSettings
from cmr_agent.domain.alarms import Alarm, AlarmKind, AlarmState, Priority
from cmr_agent.domain.errors import UserError
from cmr_agent.domain.stage import StageState
from cmr_agent.domain.status import GatewayStatus, StageStatus
from tests.opcua.peer import eventually, settings_for
from tests.peers import node
from tests.support.processes import cli, free_port

STAGE = StageStatus(StageState.MONITORING, "", ("P301",), ("FIT301",), 1, 8, 4, score=0.4, threshold=1)
NORMAL = GatewayStatus("gateway", 0, 0, True, {"P3": STAGE}, {}, ())
ALARM = Alarm(
    *("1", "gateway", AlarmKind.ANOMALY, "P3", None, Priority.HIGH, AlarmState.UNACKNOWLEDGED, True, False),
    *("1", "FIT301 is low", 0, 0),
    leading_tag="FIT301",
)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def publishing(folder, status, **options):
    port = free_port()
    settings = PublishSettings(endpoint=f"opc.tcp://127.0.0.1:{port}", interval_s=0.05, **options)
    task = asyncio.create_task(publish(settings, folder, status))
    try:
        await eventually(lambda: task.done() or listening(port), 180)
        yield port
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
    assert not listening(port)


async def test_a_node_opcua_client_once_trusted_sees_an_alarm_come_and_go(tmp_path):
    node.require()
    status, state = NORMAL, tmp_path / "state"
    names = ["Heartbeat", "Stages/P3/Alarm", "Stages/P3/LeadingTag", "Stages/P3/Score"]
    async with publishing(state, lambda: status) as port:
        options = {"endpoint": f"opc.tcp://127.0.0.1:{port}", "folder": tmp_path / "node", "namespace": NAMESPACE}
        with node.running("client.js", names=names, encrypt=True, write=names[1], **options) as client:

            def seen(name):
                return [(each["value"], each["status"]) for each in node.said(client) if each.get("name") == name]

            await eventually(lambda: node.said(client), 180)
            assert "BadCertificateUntrusted" in node.said(client)[0]["refused"]
            (rejected,) = TrustFolder(state, "rejected").certificates().values()
            await asyncio.to_thread(cli, "trust", "--client", thumbprint(rejected), cwd=tmp_path)
            await eventually(lambda: seen(names[1]))
            blind = replace(NORMAL, stages={"P3": replace(STAGE, state=StageState.NO_DATA)})
            for changes, status in enumerate([replace(NORMAL, alarms=(ALARM,)), NORMAL, blind], 2):  # noqa: B007
                await eventually(lambda changes=changes: len(seen(names[1])) == changes)
            await eventually(lambda: len(seen(names[3])) == 2)
    assert seen(names[1]) == [(False, "Good"), (True, "Good"), (False, "Good"), (False, "Uncertain")]
    assert [tag for tag, _ in seen(names[2])] == ["", "FIT301", ""]
    assert seen(names[3]) == [(0.4, "Good"), (None, "BadNoData")] and len(seen("Heartbeat")) > 2
    assert ["BadUserAccessDenied" in each["wrote"] for each in node.said(client) if "wrote" in each] == [True]


async def test_it_follows_stages_that_come_and_go_and_wants_its_login(tmp_path):
    status, shown = NORMAL, []
    (tmp_path / "password").write_text("correct horse")
    (tmp_path / "wrong").write_text("wrong horse")
    login = {"username": "scada", "password": {"file": tmp_path / "password"}}
    TrustFolder(tmp_path, "servers").add(Identity.own(tmp_path, "server").certificate)
    TrustFolder(tmp_path, "clients").add(Identity.own(tmp_path, "client").certificate)
    async with publishing(tmp_path, lambda: shown.append(status) or status, **login) as port:

        async def scores(**options):
            found = await find_variables(settings_for(port, **{"security": "encrypt"} | login | options), tmp_path)
            assert not any(each.writable for each in found)
            return [each.path for each in found if each.path.endswith("/Score")]

        for names in (["P3"], ["P1", "P 2.b"], ["P3"]):
            status = replace(NORMAL, stages=dict.fromkeys(names, STAGE))
            shown.clear()
            await eventually(lambda: len(shown) > 1)
            assert await scores() == sorted(f"/CmrAgent/Stages/{name}/Score" for name in names)
        with pytest.raises(UserError, match="refused the login"):
            await scores(password={"file": tmp_path / "wrong"})
        with pytest.raises(UserError, match="does not offer"):
            await scores(security="none")


async def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = PublishSettings(endpoint=f"opc.tcp://127.0.0.1:{taken.getsockname()[1]}", security="none")
        with pytest.raises(UserError, match=r"Address already in use. Change publish\.endpoint"):
            await publish(settings, tmp_path, lambda: NORMAL)


def test_a_silenced_alarm_is_not_passed_on_and_every_state_has_a_code():
    for state in (AlarmState.SHELVED, AlarmState.SUPPRESSED, AlarmState.OUT_OF_SERVICE):
        shown = folders(replace(NORMAL, alarms=(replace(ALARM, state=state),)), 0)
        assert shown["Stages/P3"]["Alarm"][1:] == (False, ua.StatusCodes.Good)
    assert len({STATE_CODES[state] for state in StageState}) == len(StageState)
