"""The simulator and the daemon as real processes."""

import subprocess
from contextlib import contextmanager

from tests.support.processes import COMMAND, until


@contextmanager
def started(log, *arguments, **options):
    """It must stop cleanly on SIGTERM."""
    with log.open("w") as errors:
        process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=errors, text=True, **options)
    with process:
        try:
            yield process
            process.terminate()
            assert process.wait(60) == 0, log.read_text()
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


@contextmanager
def simulating(config, *arguments):
    log, free_ports = config.with_name("simulate.log"), ("--opcua-port=0", "--modbus-port=0")
    with started(log, "simulate", *free_ports, "--write-config", config, *arguments) as process:
        until(lambda: config.exists() or process.poll() is not None, timeout=180)
        assert config.exists(), log.read_text()
        yield process
