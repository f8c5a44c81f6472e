import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import program

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("drop_in", [None, *sorted(path.name for path in (DEPLOY / "drop-ins").iterdir())])
def test_the_unit_is_valid_and_hardened(tmp_path, drop_in):
    analyze, unit = program("systemd-analyze"), shutil.copy(DEPLOY / "cmr-agent.service", tmp_path)
    if drop_in:
        (tmp_path / "cmr-agent.service.d").mkdir()
        shutil.copy(DEPLOY / "drop-ins" / drop_in, tmp_path / "cmr-agent.service.d")
    verified = subprocess.run([analyze, "verify", "--recursive-errors=no", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    report = subprocess.run([analyze, "security", "--offline=true", unit], capture_output=True, text=True, check=True)
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", report.stdout)[1]) <= 2.0


def test_the_daemon_tells_systemd_when_it_is_ready_reloading_and_stopping(rig):
    rig.configure()
    address = f"cmr-agent-test-{rig.port}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{address}")
        manager.settimeout(60)

        def message_with(words):
            return next(message for message in iter(lambda: manager.recv(999).decode(), None) if words in message)

        rig.start(env=os.environ | {"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "4000000"})
        message_with("READY=1")
        assert "STATUS=1 " in message_with("WATCHDOG=1")
        rig.process.send_signal(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in message_with("RELOADING=1")
        message_with("READY=1")
        rig.process.terminate()
        message_with("STOPPING=1")
    assert rig.process.wait(60) == 0
