"""One set of samples, saved in many ways."""

from datetime import datetime, timedelta

import openpyxl
import polars as pl
import pytest

from cmr_agent.adapters.files import tables
from cmr_agent.config.tags import TagSettings
from cmr_agent.domain.errors import UserError
from tests.files.support import START, at, grid, lines

TAGS = ["Pump", "Débit"]
ROWS = [(0, 1, 1234.5), (1, 1, -2.25), (2, 0, None), (3, 0, 3.0)]
CELLS = [(0, "ON", "1234.5"), (1, "ON", "-2.25"), (2, "OFF", "Bad"), (3, "OFF", "3")]
CLEAN = lines("Time,Pump,Débit", CELLS)
BODY = CLEAN.splitlines(keepends=True)[1:]
EPOCH = int(START.timestamp())


def wide(header, row):
    return "\n".join([header, *(row.format(t=at(s), s=s, p=p, f=f, epoch=EPOCH + s) for s, p, f in CELLS)])


def long(header, row):
    readings = [(at(s), tag, cell) for s, *cells in CELLS for tag, cell in zip(TAGS, cells, strict=True)]
    return "\n".join([header, *(row.format(t=time, n=tag, v=cell) for time, tag, cell in readings)])


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted decimal commas": wide("Time,Pump,Débit", '{t},{p},"{f}"').replace(".", ","),
    "grouped thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-2.25", "−2.25"),
    "full-width digits": CLEAN.replace("-2.25", "-２.２５"),
    "spaces": wide(" TIME , pump , DÉBIT ", " {t} , {p} , {f} "),
    "titles": f"Plant report\nExported,{at(9999)}\n\n{CLEAN}",
    "units row": "Time,Pump,Débit\n,-,m3/h\n" + "".join(BODY),
    "units in names": CLEAN.replace("Débit", "Débit [m3/h]"),
    "empty rows and a total": CLEAN.replace("\n", "\n,,\n\n") + "Total,2,1235.25\nEnd of report\n",
    "header twice": CLEAN + CLEAN,
    "unsorted and repeated": "Time,Pump,Débit\n" + "".join(BODY[index] for index in (2, 0, 3, 0, 1)),
    "open and closed": CLEAN.replace("ON", "Open").replace("OFF", "closed"),
    "padding after a power cut": CLEAN + "\0" * 300,
    "index column, time last": wide(",Débit,Pump,t_stamp", "{s},{f},{p},{t}"),
    "date and time apart": wide("Date,Time,Pump,Débit", "13.03.2024,00:00:0{s},{p},{f}"),
    "swat": wide(",P1,,\n Timestamp, Pump,Débit,Normal/Attack", " 13/03/2024 12:00:0{s} AM,{p},{f},Normal"),
    "month first": wide("Time,Pump,Débit", "3/13/24 0:00:0{s},{p},{f}"),
    "month names": wide("Time,Pump,Débit", "13-Mar-24 00:00:0{s},{p},{f}"),
    "offset": wide("Time,Pump,Débit", "2024-03-13T05:30:0{s}+05:30,{p},{f}"),
    "unix seconds": wide("ts,Pump,Débit", "{epoch},{p},{f}"),
    "unix milliseconds": wide("ts,Pump,Débit", "{epoch}000,{p},{f}"),
    "compact": wide("Time,Pump,Débit", "2024031300000{s},{p},{f}"),
    "a time per tag": wide("Pump time,Pump,Débit time,Débit", "{t},{p},{t},{f}"),
    "quality column": wide("Time,Pump,Débit,Débit quality", "{t},{p},{f},Good").replace("Bad,Good", "0,Bad"),
    "ignition wide": wide("t_stamp,[default]Line/Pump,[default]Line/Débit", "{t}.000,{p},{f}"),
    "ignition tall": long("path,value,quality,timestamp", "[default]Line/{n},{v},192,{t}").replace("Bad,192", "0,0"),
    "aveva": long("DateTime,TagName,Value,vValue,Quality,QualityDetail", "{t}.0000000,{n},{v},{v},0,192").replace(
        "Bad,Bad,0", "7,7,1"
    ),
    "aveva strings": long("DateTime,TagName,Value,vValue,Quality,OPCQuality", "{t},{n},NULL,{v},0,192"),
    "long with unknown headings": long("Zeit;Messstelle;Messwert", "{t};{n};{v}"),
}


@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_read_alike(saved, name):
    assert grid(saved(SAVED[name]), TAGS) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(saved, encoding):
    path = saved(CLEAN, encoding)
    with pytest.raises(UserError, match="--encoding"):
        grid(path, TAGS)
    assert grid(path, TAGS, encoding=encoding) == ROWS


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for part in (ROWS[:2], ROWS[2:]):
        sheet = book.create_sheet()
        for row in (["Plant report"], [], ["Time", *TAGS, "Tiny"]):
            sheet.append(row)
        for seconds, pump, flow in part:
            sheet.append([datetime.fromisoformat(at(seconds)), bool(pump), flow or "Bad", 1.25e-12])
    book.save(tmp_path / "book.xlsx")
    assert grid(tmp_path / "book.xlsx", [*TAGS, "Tiny"]) == [(*row, 1.25e-12) for row in ROWS]
    assert grid(tmp_path / "book.xlsx", TAGS, sheet="Sheet1") == ROWS[:2]


def test_parquet_with_a_zone_needs_no_option(tmp_path):
    rows = [(START + timedelta(seconds=seconds), bool(pump), flow) for seconds, pump, flow in ROWS]
    table = pl.DataFrame(rows, ["when", *TAGS], orient="row")
    table.with_columns(pl.col("when").dt.convert_time_zone("Asia/Tokyo")).write_parquet(tmp_path / "a.parquet")
    assert grid(tmp_path / "a.parquet", TAGS, timezone=None) == ROWS


def test_files_may_split_the_time_or_the_tags(saved):
    later, earlier = (saved(lines("Time,Pump,Débit", part)) for part in (CELLS[1:], CELLS[:2]))
    assert grid([later, earlier], TAGS) == ROWS
    assert grid([saved(wide("Time,Pump", "{t},{p}")), saved(wide("Time,Débit", "{t},{f}"))], TAGS) == ROWS


def test_column_and_states_settings(saved):
    path = saved(CLEAN.replace("Pump", "PLC1.M4").replace("ON", "Auto").replace("OFF", "Hand"))
    with pytest.raises(UserError, match=r"'Auto'.*`states`"):
        grid(path, TAGS, settings={"Pump": TagSettings(column="PLC1.M4")})
    assert grid(path, TAGS, settings={"Pump": TagSettings(column="PLC1.M4", states={"auto": 1, "hand": 0})}) == ROWS


def test_an_exact_name_beats_a_like_one(saved):
    assert grid(saved(lines("Time,t,T,T (K)", [(0, 1, 2, 3)])), ["T", "t"]) == [(0, 2, 1)]


def test_late_rows_settle_the_date_order_and_the_decimal_mark(saved, small_chunks):
    rows = [f"{day:02}/03/2024 00:00;{'1,5' if day == 30 else 2};{'.' * 80}" for day in range(1, 31)]
    table = grid(saved("\n".join(["Time;A;Note", *rows])), ["A"], 86400)
    assert (table[0], table[-1]) == ((-12 * 86400, 2), (17 * 86400, 1.5))


@pytest.mark.parametrize(
    ("mark", "text", "value"), [("comma", "1,234", 1.234), ("point", "1,234", 1234), ("comma", "1.234", 1234)]
)
def test_an_ambiguous_number_needs_the_decimal_mark(saved, mark, text, value):
    path = saved(f"Time;A\n{at(0)};7\n{at(1)};{text}\n")
    with pytest.raises(UserError, match=f"line 3: {text} .*--decimal"):
        grid(path, ["A"])
    assert grid(path, ["A"], decimal=mark) == [(0, 7), (1, value)]


def test_points_group_thousands_beside_decimal_commas(saved):
    assert grid(saved(f"Time;A\n{at(0)};7,5\n{at(1)};12.000\n"), ["A"]) == [(0, 7.5), (1, 12000)]


def test_quality_codes_of_0_and_1_need_the_good_one_named(saved):
    path = saved(lines("Time,Tag,Value,Quality", [(0, "A", 5, 0), (1, "A", 6, 1)]))
    with pytest.raises(UserError, match="--good-quality"):
        grid(path, ["A"])
    assert grid(path, ["A"], good_quality=1) == [(0, None), (1, 6)]


REFUSED = {
    "is empty": "",
    "no rows with a date": "Time,Pump,Débit\n",
    "no header": "".join(BODY),
    "no tag Débit. Did you mean Débits": CLEAN.replace("Débit", "Débits"),
    "Débit has no good values": wide("Time,Pump,Débit", "{t},{p},"),
    "could be the tag Pump": wide("Time,Pump,Débit,Pump", "{t},{p},{f},0"),
    "line 2: '2024-13-45 00:00:00' is not a time": CLEAN.replace(at(0), "2024-13-45 00:00:00"),
    "line 3: '2024-03-13 25:00:01' is not a time": CLEAN.replace(at(1), "2024-03-13 25:00:01"),
    "line 3: the time is missing": CLEAN.replace(at(1), ""),
    "line 3 has more cells": CLEAN.replace("-2.25", "-2,25"),
    "line 6 starts a table with other columns": CLEAN + "Time,Débit,Pump\n" + f"{at(4)},5,1\n",
    "lost their seconds": lines("Time,Pump,Débit", [(each // 60 * 60, 1, each) for each in range(180)]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause(saved, message):
    with pytest.raises(UserError, match=message):
        grid(saved(REFUSED[message]), TAGS)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_damaged_files(tmp_path, name):
    (tmp_path / name).write_bytes(b"not at all what the name says")
    with pytest.raises(UserError, match="is damaged"):
        grid(tmp_path / name, TAGS)


def test_limits(saved):
    with pytest.raises(UserError, match="characters, which is the limit"):
        grid(saved("x" * 2 * tables.MAX_LINE_CHARS), TAGS)
    with pytest.raises(UserError, match="columns; the limit"):
        grid(saved(CLEAN.replace("\n", ",1" * tables.MAX_COLUMNS + "\n")), TAGS)
    with pytest.raises(UserError, match="period_s"):
        grid(saved(lines("Time,A", [(0, 1), (3600, 2)])), ["A"], "1/1000")
