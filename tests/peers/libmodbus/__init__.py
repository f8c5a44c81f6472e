"""A Modbus device that we did not write, built from server.c."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.needs import lacking, program


def build(folder):
    if not Path("/usr/include/modbus/modbus.h").exists():
        lacking("libmodbus-dev is not installed")
    binary, source = Path(folder, "server"), Path(__file__).with_name("server.c")
    subprocess.run([program("cc"), "-O2", "-I/usr/include/modbus", source, "-lmodbus", "-o", binary], check=True)
    return binary


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(binary, mode, place):
    with running(binary, mode, place) as process:
        assert process.stdout.readline() == "ready\n"
        yield process
