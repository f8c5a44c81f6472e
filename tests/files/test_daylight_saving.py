from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from cmr_agent.domain.errors import UserError
from tests.files.support import grid

ZONE = "Europe/Helsinki"
SPRING, AUTUMN = datetime(2024, 3, 30, 22, tzinfo=UTC), datetime(2024, 10, 26, 21, tzinfo=UTC)


def rows(start, minutes, count):
    moments = ((start + timedelta(minutes=minutes * each)).astimezone(ZoneInfo(ZONE)) for each in range(count))
    return [f"{moment:%Y-%m-%d %H:%M},{number}" for number, moment in enumerate(moments)]


def unbroken(table, minutes, count):
    return [(time - table[0][0], *values) for time, *values in table] == [
        (60 * minutes * each, *[each] * (len(table[0]) - 1)) for each in range(count)
    ]


def test_the_zone_must_be_stated(saved):
    with pytest.raises(UserError, match=r"line 2: .* --timezone"):
        grid(saved("\n".join(["Time,A", *rows(SPRING, 10, 40)])), ["A"], 600, timezone=None)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("minutes", [10, 60])
def test_a_year_has_no_gap_and_no_row_overwritten(saved, minutes, direction):
    count = 212 * 24 * 60 // minutes
    path = saved("\n".join(["Time,A", *rows(SPRING, minutes, count)[::direction]]))
    assert unbroken(grid(path, ["A"], 60 * minutes, timezone=ZONE), minutes, count)


@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize("by_tag", [False, True])
def test_long_files_are_resolved_across_chunks(saved, small_chunks, by_tag, minutes):
    readings = [f"{tag},{row}" for row in rows(AUTUMN, minutes, 80) for tag in "AB"]
    readings = readings[::2] + readings[1::2] if by_tag else readings
    table = grid(saved("\n".join(["Tag,Time,Value", *readings])), ["A", "B"], 60 * minutes, timezone=ZONE)
    assert unbroken(table, minutes, 80)


def test_rows_sorted_by_the_wall_clock_are_refused_with_their_lines(saved):
    path = saved("\n".join(["Time,A", *sorted(rows(AUTUMN, 10, 40))]))
    with pytest.raises(UserError, match=r"lines 20 to 31 .*--repeated-hour"):
        grid(path, ["A"], 600, timezone=ZONE)
    assert [value for _, value in grid(path, ["A"], 600, timezone=ZONE, repeated_hour="skip")] == [
        *range(18),
        *range(30, 40),
    ]


def test_a_single_pass_through_the_hour_must_be_named(saved):
    path = saved("\n".join(["Time,A", *rows(AUTUMN, 10, 24)]))
    with pytest.raises(UserError, match="--repeated-hour"):
        grid(path, ["A"], 600, timezone=ZONE)
    assert unbroken(grid(path, ["A"], 600, timezone=ZONE, repeated_hour="first"), 10, 24)


def test_a_time_that_the_clocks_skipped_is_refused(saved):
    with pytest.raises(UserError, match=r"line 3: .* skipped 2024-03-31 03:30"):
        grid(saved("Time,A\n2024-03-31 02:30,1\n2024-03-31 03:30,2\n"), ["A"], 3600, timezone=ZONE)
