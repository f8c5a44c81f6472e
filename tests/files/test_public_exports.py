from datetime import UTC, datetime

import polars as pl
import pytest

import cmr_agent
from cmr_agent.adapters.files.options import ReadOptions
from cmr_agent.adapters.files.reader import read_files

pytestmark = pytest.mark.filterwarnings("ignore:.*count as missing")


def value(table, tag, *moment):
    return table.filter(pl.col("timestamp") == datetime(*moment, tzinfo=UTC))[tag].item()


def missing(table):
    return sum(table.null_count().row(0))


def test_pi_process(data_dir):
    table = cmr_agent.read(data_dir / "exports/pi_wide_process.csv", timezone="UTC")
    assert (table.shape, missing(table)) == ((70, 109), 8)
    assert value(table, "tag1", 2017, 12, 30, 3, 25) == 2.3645
    assert value(table, "tag36", 2017, 12, 30, 6, 40) is None


def test_pi_compressors(data_dir):
    table = cmr_agent.read(data_dir / "exports/pi_wide_compressors.csv", timezone="UTC")
    assert (table.shape, missing(table)) == ((150, 41), 809)
    assert value(table, "UTGCA_1231_TIT_218_A", 2019, 1, 6) == 21.4375


def test_siemens_log_settles_its_own_date_order(data_dir):
    table = cmr_agent.read(data_dir / "exports/wincc_long.csv", timezone="UTC")
    with read_files([data_dir / "exports/wincc_long.csv"], options=ReadOptions("UTC")) as found:
        assert (len(found.tags), len(found.rows), sum(map(len, found.series.values()))) == (7, 66, 459)
    assert missing(table) == 3
    assert value(table, "Tag5", 2023, 2, 10, 17, 45, 25) == 119
    assert value(table, "Tag1", 2023, 2, 10, 17, 45, 20) is None


def test_four_header_rows_and_an_ambiguous_date(data_dir):
    path = data_dir / "exports/alsoenergy_four_headers.csv"
    with pytest.raises(cmr_agent.UserError, match="--date-order"):
        cmr_agent.read(path, timezone="UTC")
    table = cmr_agent.read(path, timezone="UTC", date_order="mdy")
    assert table.shape == (3, 7)
    assert value(table, "Elkor Production Meter, KW", 2018, 8, 4, 0, 15) == -4.67


def test_byte_order_mark_and_an_empty_tag(data_dir):
    table = cmr_agent.read(data_dir / "exports/locus_bom.csv", timezone="UTC")
    assert (table.shape, missing(table)) == ((3, 12), 3)
    assert value(table, table.columns[1], 2018, 8, 2, 0, 5) == -5.066
