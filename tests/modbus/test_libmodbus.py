import subprocess
from contextlib import contextmanager

import pytest

from tests.modbus.device import holding, probed, watching
from tests.peers import libmodbus
from tests.support.needs import program
from tests.support.processes import free_port, until
from tests.support.proxy import Proxy

EXPECTED = {
    "holding": (holding(2999), 2999),
    "input": ({"table": "input", "address": 5, "type": "uint32"}, 1005 << 16 | 1006),
    "beyond the map": (holding(3000), "BAD"),
    **{f"coil {n}": ({"table": "coil", "address": n}, n % 3 == 0) for n in range(5, 2500, 7)},
    **{f"discrete {n}": ({"table": "discrete", "address": n}, n % 2 == 0) for n in range(9)},
    **{f"register {n}": (holding(n), n) for n in range(300)},
}
TAGS = {name: tag for name, (tag, _) in EXPECTED.items()}
VALUES = {name: value for name, (_, value) in EXPECTED.items()}
LINE = {"baud": 115200, "parity": "none"}


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return libmodbus.build(tmp_path_factory.mktemp("libmodbus"))


@contextmanager
def serial_device(binary, folder, other_end):
    device = folder / "device"
    device.unlink(missing_ok=True)
    with libmodbus.running(program("socat"), f"pty,raw,echo=0,link={device}", other_end):
        until(device.exists)
        with libmodbus.serving(binary, "rtu", device):
            yield


async def test_all_four_tables_over_tcp_with_nothing_but_reads_on_the_wire(binary):
    port = free_port()
    with libmodbus.serving(binary, "tcp", port), Proxy(port, record=True) as proxy:
        endpoint = f"tcp://127.0.0.1:{proxy.port}"
        await probed(endpoint, TAGS)
        async with watching(endpoint, TAGS) as watch:
            await watch.until_equal(VALUES)
            proxy.cut()
            await watch.until_equal(dict.fromkeys(TAGS, "BAD"))
            proxy.restore()
            await watch.until(lambda values: values == VALUES)
        sent = b"".join(bytes(conversation.requests) for conversation in proxy.conversations)
    frames = [sent[at : at + 12] for at in range(0, len(sent), 12)]
    assert {frame[2:8] for frame in frames} == {b"\0\0\0\6\1" + bytes([function]) for function in (1, 2, 3, 4)}


async def test_all_four_tables_over_a_serial_line_that_is_unplugged_and_plugged_in_again(binary, tmp_path):
    port = tmp_path / "ttyUSB0"
    async with watching(f"rtu://{port}", TAGS, **LINE) as watch:
        for _ in range(2):
            await watch.until_equal(dict.fromkeys(TAGS, "BAD"))
            with serial_device(binary, tmp_path, f"pty,raw,echo=0,link={port}"):
                await watch.until_equal(VALUES)
            port.unlink()


async def test_all_four_tables_by_rtu_over_tcp(binary, tmp_path):
    port = free_port()
    with serial_device(binary, tmp_path, f"tcp-listen:{port},bind=127.0.0.1"):
        async with watching(f"rtu+tcp://127.0.0.1:{port}", TAGS) as watch:
            await watch.until_equal(VALUES)


@pytest.mark.parametrize(("flags", "order"), [(["-B"], "ABCD"), ([], "CDAB")])
async def test_a_float_that_mbpoll_wrote_at_a_reference_reads_back(binary, flags, order):
    port = free_port()
    with libmodbus.serving(binary, "tcp", port):
        write = [program("mbpoll"), "-p", str(port), "-o", "10", "-t", "4:float", *flags, "-r", "11"]
        subprocess.run([*write, "127.0.0.1", "229.01"], check=True, capture_output=True)  # noqa: ASYNC221
        tag = {"address": 40011, "type": "float32", "byte_order": order}
        assert await probed(f"tcp://127.0.0.1:{port}", {"V": tag}, notation="40001") == {"V": pytest.approx(229.01)}
