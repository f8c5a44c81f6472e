import pytest

from cmr_agent.domain.errors import UserError
from tests.modbus.device import holding, settings_of


@pytest.mark.parametrize(
    ("address", "table", "wire"),
    [
        (1, "coil", 0),
        ("010001", "coil", 10000),
        (10001, "discrete", 0),
        (30010, "input", 9),
        (40001, "holding", 0),
        (400001, "holding", 0),
        (465536, "holding", 65535),
    ],
)
def test_references_become_wire_addresses(address, table, wire):
    tag = {"address": address} | ({"type": "int16"} if table in ("input", "holding") else {})
    found = settings_of({"X": tag}, notation="40001").tags["X"]
    assert (found.table, found.address) == (table, wire)


def test_a_high_wire_address_is_taken_once_the_notation_is_stated():
    assert settings_of({"X": holding(40001)}, notation="wire").tags["X"].address == 40001


@pytest.mark.parametrize(
    ("tag", "complaint"),
    [
        (holding(40001), "ambiguous"),
        ({"address": 30001, "type": "int16"}, "ambiguous"),
        (holding(40000, notation="40001"), "does not exist"),
        (holding(20001, notation="40001"), "does not exist"),
        (holding(30001, notation="40001"), "is in the input table"),
        (holding(-1), "not a whole number"),
        (holding(1.5), "not a whole number"),
        (holding(65535, "float32"), "from 0 to 65534"),
        ({"table": "holding", "address": 0}, "type is missing"),
        (holding(0, "bool"), "which bit"),
        (holding(0, bit=16), "has no bit 16"),
        (holding(0, "float32", bit=0), "has no bit"),
        ({"table": "coil", "address": 0, "type": "int16"}, "one bit"),
        (holding(0, no_value=70000), "does not fit"),
        (holding(0, "float32", no_value=1e300), "does not fit"),
        (holding(0, min=2, max=1), "min must not"),
        (holding(0, byteorder="CDAB"), "Did you mean byte_order"),
        ("40001", "write a table"),
    ],
)
def test_a_bad_tag_is_refused_by_name(tag, complaint):
    with pytest.raises(UserError, match=rf"sources\.drive\.tags\.P301.*{complaint}"):
        settings_of({"P301": tag})


@pytest.mark.parametrize("endpoint", ["plc:502", "tcp://", "tcp://plc:99999", "rtu://dev/ttyS0", "opc.tcp://plc"])
def test_a_bad_endpoint_is_refused(endpoint):
    with pytest.raises(UserError, match=r"sources\.drive\.endpoint"):
        settings_of({"X": holding(0)}, endpoint)


def test_tags_take_the_source_s_unit_and_order_unless_they_have_their_own():
    tags = settings_of({"A": holding(0), "B": holding(0, unit=4)}, unit=9, byte_order="cdab").tags
    assert [(tag.unit, tag.byte_order) for tag in tags.values()] == [(9, "CDAB"), (4, "CDAB")]


SHEET = "Tag;Address;Type;Scale;No value;Byte order;Description\r\n"
SHEET += "Tempé;40003;INT16;0,1;0x8000 32767;;a, b\r\n;;;;;;\r\nRUN;00001;;;;;\r\n"


@pytest.mark.parametrize(
    ("saved", "stated"),
    [
        (SHEET.encode("cp1252"), {"tags_encoding": "cp1252"}),
        (("sep=;\r\n" + SHEET).encode("utf-8-sig"), {}),
        (SHEET.replace(";", "\t").encode("utf-16"), {"tags_encoding": "utf-16"}),
        (SHEET.replace("0,1", "0.1").replace("a, b", '"a, b"').replace(";", ",").replace("\r", "").encode(), {}),
    ],
)
def test_a_tag_list_is_read_however_the_spreadsheet_saved_it(tmp_path, saved, stated):
    (tmp_path / "tags.csv").write_bytes(saved)
    tags = settings_of({"X": {"address": 2}}, folder=tmp_path, tags_file="tags.csv", notation="40001", **stated).tags
    assert list(tags) == ["Tempé", "RUN", "X"]
    assert (tags["Tempé"].address, tags["Tempé"].scale, tags["Tempé"].no_value) == (2, 0.1, (32768, 32767))
    assert (tags["RUN"].table, tags["RUN"].address) == ("coil", 0)


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [
        (None, "cannot read"),
        (b"", "first row"),
        (SHEET.encode("cp1252"), "not utf-8 text; set tags_encoding"),
        (b"tag,address\nA,1\nA,2", "line 3: tag A is listed twice"),
        (b"tag,address\n,1", "line 2: the tag has no name"),
        (b"tag,scale\nA,0,1", "line 2: a cell has no column heading"),
        (b"tag,unit,unit\nA,1,2", "unit appears twice"),
        (b'tag,address\n"A,1\nB,2', "unexpected end"),
        (b"tag,address\nX,1", "tag X is both"),
        (b"tag,table,adress\nA,coil,1", "Did you mean address"),
    ],
)
def test_a_bad_tag_list_is_refused_with_its_line(tmp_path, saved, complaint):
    if saved is not None:
        (tmp_path / "tags.csv").write_bytes(saved)
    with pytest.raises(UserError, match=complaint):
        settings_of({"X": holding(0)}, folder=tmp_path, tags_file="tags.csv")
