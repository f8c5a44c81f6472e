import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmr_agent.adapters.modbus.blocks import plan_blocks
from cmr_agent.adapters.modbus.decoding import Decoder
from cmr_agent.config.modbus import ModbusTag
from tests.modbus.device import Device, holding, probed, source_of, watching

ORDERS = {"ABCD": "4365 028F", "CDAB": "028F 4365", "BADC": "6543 8F02", "DCBA": "8F02 6543"}
FORMATS = {
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}


async def test_each_byte_order_gives_the_same_float():
    async with Device() as device:
        for place, words in enumerate(ORDERS.values()):
            device.put(2 * place, words)
        tags = {order: holding(2 * place, "float32", byte_order=order) for place, order in enumerate(ORDERS)}
        assert await probed(device.endpoint, tags) == dict.fromkeys(ORDERS, pytest.approx(229.01))


async def test_a_wrong_byte_order_is_flagged_with_the_raw_words_and_the_setting():
    async with Device() as device:
        device.put(0, ORDERS["CDAB"])
        async with watching(device.endpoint, {"VOLTS": holding(0, "float32", min=200, max=260)}) as watch:
            assert await watch.poll() == {"VOLTS": "BAD"}
            assert math.isnan(watch.batches[-1].value[0])
            problem = watch.source.status.tag_problems["VOLTS"]
            assert all(part in problem for part in ("min = 200", "028F 4365", 'byte_order = "ABCD"'))
            assert watch.source.under_every_order()["VOLTS"][1]["CDAB"] == pytest.approx(229.01)


@pytest.mark.parametrize(
    ("words", "tag", "value"),
    [
        ("FFFE", holding(0, "int16"), -2),
        ("FEFF", holding(0, "int16", byte_order="BADC"), -2),
        ("FFFE", holding(0, "uint16", byte_order="CDAB"), 65534),
        ("0002 0001", holding(0, "uint32", byte_order="CDAB"), 65538),
        ("0004 0003 0002 0001", holding(0, "uint64", byte_order="CDAB"), 0x0001_0002_0003_0004),
        ("FFFF FFFF FFFF FFFD", holding(0, "int64"), -3),
        ("4009 21FB 5444 2D18", holding(0, "float64"), math.pi),
        ("8001", {"table": "input", "address": 0, "bit": 15}, 1),
        ("8001", holding(0, bit=1), 0),
        ("0001 0000", holding(0, "uint32", bit=16), 1),
        ("0FA0", holding(0, scale=0.01, offset=-50), -10),
        ("0003", holding(0, scale=0.1, max=0.3), pytest.approx(0.3)),
        ("8000", holding(0, "int16", no_value=0x8000), None),
        ("8000", holding(0, "int16", scale=0.1, no_value=[32767, -32768]), None),
        ("FFFF FFFF FFFF FFFE", holding(0, "uint64", no_value=-1), 2.0**64),
        ("C61C 3C00", holding(0, "float32", no_value=-9999), None),
        ("7FC0 0000", holding(0, "float32"), None),
        ("7F80 0000", holding(0, "float32"), None),
    ],
)
async def test_fixed_words_decode_to_known_values(words, tag, value):
    async with Device() as device:
        device.put(0, words)
        assert await probed(device.endpoint, {"X": tag}) == {"X": value}


@pytest.mark.parametrize(
    ("rtu", "sent", "reply"),
    [
        (False, "0001 0000 0006 11 01 0013 0025", "0001 0000 0008 11 01 05 CD6BB20E1B"),
        (True, "11 01 0013 0025 0E84", "11 01 05 CD6BB20E1B 45E6"),
    ],
)
async def test_coils_against_fixed_wire_bytes(rtu, sent, reply):
    tags = {str(n): {"table": "coil", "address": 19 + n} for n in range(37)}
    async with Device(rtu) as device, watching(device.endpoint, tags, unit=17) as watch:
        device.tamper = lambda *_: bytes.fromhex(reply)
        values = await watch.poll()
        assert device.frames == [bytes.fromhex(sent)]
        assert "".join(str(int(bit)) for bit in values.values()) == "1011001111010110010011010111000011011"


async def test_both_notations_request_wire_address_zero():
    async with Device() as device:
        for tag in (holding(0), {"address": 40001, "notation": "40001", "type": "uint16"}):
            (reading,) = await source_of(device.endpoint, {"X": tag}).probe()
            assert reading.value == 0
        assert set(device.requests) == {(1, 3, 0, 1)}


def plainly_decoded(memory, tag):
    words = [memory[2 * at : 2 * at + 2] for at in range(tag.address, tag.address + tag.width)]
    words = words[::-1] if tag.byte_order in ("CDAB", "DCBA") else words
    words = [word[::-1] for word in words] if tag.byte_order in ("BADC", "DCBA") else words
    return float(struct.unpack(">" + FORMATS[tag.type], b"".join(words))[0])


any_tag = st.builds(holding, st.integers(0, 296), st.sampled_from([*FORMATS]), byte_order=st.sampled_from([*ORDERS]))


@given(st.lists(any_tag, min_size=1), st.binary(min_size=600, max_size=600), st.integers(4, 125), st.booleans())
def test_merged_and_split_reads_decode_like_one_value_at_a_time(tags, memory, longest, split):
    tags = [ModbusTag(**tag) for tag in tags]
    decoder, blocks = Decoder(tags), plan_blocks(tags, range(len(tags)), longest, 16)
    if split:
        blocks = [half for block in blocks for half in block.halves() or [block]]
    for block in blocks:
        address, length = block.read.address, block.read.length
        assert length <= longest
        block.store(memory[2 * address : 2 * (address + length)], decoder.raw)
    assert decoder.decode()[0].tolist() == pytest.approx(
        [plainly_decoded(memory, tag) for tag in tags], rel=0, abs=0, nan_ok=True
    )
