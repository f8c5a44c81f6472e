import os
import signal
import socket
import subprocess
from contextlib import ExitStack, closing

import httpx

from cmr_agent.config.load import load_config
from tests.daemon.rig import Rig
from tests.support.processes import COMMAND, cli, free_port, until

NAMES = ("east", "north", "west")


def launch(stack, *arguments, log, **options):
    process = subprocess.Popen([*COMMAND, *arguments], stderr=stack.enter_context(log.open("a")), **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def gateway(stack, folder, url):
    folder.mkdir()
    rig = stack.enter_context(closing(Rig(folder)))
    rig.configure(top=f'database = "{url}"')
    rig.path.write_text(rig.path.read_text().replace('gateway = "rig"', f'gateway = "{folder.name}"'))
    rig.config = load_config(rig.path)
    rig.calibrate()
    rig.process = launch(stack, "run", "--config", rig.path, log=rig.log)
    return rig


def test_one_hmi_shows_and_commands_three_daemons(tmp_path, postgres_url):
    path, port, log = tmp_path / "fleet.toml", free_port(), tmp_path / "fleet.log"
    path.write_text(f'database = "{postgres_url}"\n[hmi]\nlisten = "127.0.0.1:{port}"\nstale_after_s = 15\n')
    cli("users", "add", "night", "--role", "operator", "--no-password", "--config", path)
    token = cli("users", "token", "night", "--config", path).stdout.strip()
    with ExitStack() as stack:
        console = launch(stack, "hmi", "--config", path, log=log)
        east, north, west = (gateway(stack, tmp_path / name, postgres_url) for name in NAMES)
        web = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {token}"}, timeout=60
        )
        stack.enter_context(web)
        until(lambda: '"running"' in log.read_text() or console.poll(), 180)

        def states():
            return {(each["gateway"], each["name"]): each["state"] for each in web.get("/api/status").json()["stages"]}

        def alarm(name, kind):
            alarms = web.get("/api/status").json()["alarms"]
            return next((each for each in alarms if (each["gateway"], each["kind"]) == (name, kind)), None)

        until(lambda: states() == {(name, "A"): "monitoring" for name in NAMES}, 240, 0.5)

        north.pumps.offsets["flowA"] = 50

        def acknowledge():
            event = until(lambda: alarm("north", "anomaly"))["event_id"]
            return web.post("/api/commands", json={"type": "acknowledge", "event_id": event}).is_success

        until(acknowledge)
        assert north.alarm().acknowledged and alarm("north", "anomaly")["acknowledged"]
        assert "night" in web.get("/api/journal", params={"gateway": "north"}).text
        assert "night" not in web.get("/api/journal", params={"gateway": "east"}).text

        west.stop(signal.SIGKILL)
        assert (
            "west" in until(lambda: (found := alarm("west", "gateway_silent")) and found["active"] and found)["message"]
        )
        assert states()["west", "A"] == "unknown"
        assert 'cmr_fleet_alarms{gateway="west",kind="gateway_silent"' in web.get("/metrics").text
        east.stop()
        until(lambda: states()["east", "A"] == "unknown")
        console.terminate()
        assert console.wait(60) == 0 and "Traceback" not in log.read_text()


def test_the_console_feeds_the_watchdog_with_the_database_away(tmp_path):
    path, address = tmp_path / "fleet.toml", f"cmr-console-test-{free_port()}"
    path.write_text(
        f'database = "postgresql://cmr@127.0.0.1:{free_port()}/cmr"\nhmi.listen = "127.0.0.1:{free_port()}"'
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, ExitStack() as stack:
        manager.bind(f"\0{address}")
        manager.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "1000000"}
        launch(stack, "hmi", "--config", path, log=tmp_path / "fleet.log", env=environment)
        assert [manager.recv(999) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_the_fleet_hmi_needs_a_database(tmp_path):
    (tmp_path / "fleet.toml").write_text("")
    refused = cli("hmi", "--config", tmp_path / "fleet.toml", check=False)
    assert refused.returncode and "set `database`" in refused.stderr
