"""Small generated data sets in each layout."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import polars as pl
from scipy.io import savemat

SWAT_TAGS = """FIT101 LIT101 MV101 P101 P102 AIT201 AIT202 AIT203 FIT201 MV201 P201 P202 P203 P204 P205 P206 DPIT301
FIT301 LIT301 MV301 MV302 MV303 MV304 P301 P302 AIT401 AIT402 FIT401 LIT401 P401 P402 P403 P404 UV401 AIT501 AIT502
AIT503 AIT504 FIT501 FIT502 FIT503 FIT504 P501 P502 PIT501 PIT502 PIT503 FIT601 P601 P602 P603"""
START = datetime(2015, 12, 1, 11, 55, tzinfo=UTC)


def write_case(folder, unit="row", stride=4, **changes):
    """A flow follows a valve. In "inverted" it goes the other way, within its range; in "offset" it leaves it."""
    rng = np.random.default_rng(0)

    def recording(first_second, length, fault=""):
        valve = np.repeat(rng.integers(0, 2, length // 4 + 1), 4)[:length].astype(np.float32)
        faulty = (np.arange(length) >= (20 if unit == "row" else 0)) & bool(fault)
        wrong = 0.1 + 0.8 * (1 - valve) if fault == "inverted" else valve + 3
        flow = np.where(faulty, wrong, valve) + rng.uniform(-0.03, 0.03, length) * (1 if first_second > 5000 else 2)
        times = [START + timedelta(seconds=first_second + second) for second in range(length)]
        columns = {"timestamp": times, "valve": valve, "flow": flow.astype(np.float32)}
        return pl.DataFrame(columns | {"segment": first_second, "fault": np.where(faulty, fault, "")})

    folder.mkdir(exist_ok=True)
    samples = ["timestamp", "valve", "flow"]
    pl.concat([recording(0, 500), recording(1000, 300)])[samples].write_parquet(folder / "healthy.parquet")
    test = pl.concat(recording(10_000 + 200 * i, 70 + i, ["", "inverted", "offset"][i % 3]) for i in range(12))
    test[samples].write_parquet(folder / "test.parquet")
    test["timestamp", "segment", "fault"].write_parquet(folder / "labels.parquet")
    case = {"period_s": 1, "window": 16, "stride": stride, "unit": unit, "causes": ["valve"], "effects": ["flow"]}
    (folder / "case.json").write_text(json.dumps(case | {"hard": ["inverted"]} | changes))
    return folder


def write_zema(folder, leaks, unsettled=()):
    """A cycle's number is the whole part of its motor power."""
    rng, count = np.random.default_rng(0), len(leaks)
    profile = [[100, 100, leak, 130, int(row in unsettled)] for row, leak in enumerate(leaks)]
    power = np.arange(count)[:, None] + rng.integers(0, 9, (count, 6000)) / 10
    pressure = 150 - np.array(leaks)[:, None] * 5 + rng.integers(0, 9, (count, 6000)) / 10
    for name, table in (("profile", profile), ("EPS1", power), ("PS1", pressure)):
        np.savetxt(folder / f"{name}.txt", table, "%g", "\t", "\r\n")
    return folder


def write_paderborn(folder, bearings, recordings=1, length=50_023):
    """A bearing's place in the list is the mean of its first current."""
    rng = np.random.default_rng(0)
    for place, bearing in enumerate(bearings):
        (folder / bearing).mkdir()
        for number in range(1, recordings + 1):
            name = f"N15_M07_F10_{bearing}_{number}"
            noise = rng.normal(size=(3, length)) / 10
            channels = [
                ("force", np.ones(length // 16), "Mech_4kHz"),
                ("phase_current_1", place + noise[0], "HostService"),
                ("phase_current_2", -1 + noise[1], "HostService"),
                ("temp_2_bearing_module", np.ones(5), "Temp_1Hz"),
                ("vibration_1", noise[2] * (1 if bearing.startswith("K0") else 3), "HostService"),
            ]
            y = np.array([channels], [("Name", object), ("Data", object), ("Raster", object)])
            savemat(folder / bearing / f"{name}.mat", {name: {"Info": "", "X": np.zeros(3), "Y": y, "Description": ""}})
    return folder


def swat_rows(count, labels=None, overflow=(), drifted=False):
    """Crosses noon, on a date whose day and month could be swapped."""
    rng, tags = np.random.default_rng(0), SWAT_TAGS.split()
    yield [" Timestamp", *(f" {tag}" if tag[0] in "MA" else tag for tag in tags), "Normal/Attack"]
    for row in range(count):
        state = 1 + row // 20 % 2
        values = {tag: state + int(rng.integers(4)) / 4 if "IT" in tag else state for tag in tags}
        values["LIT101"] += 50 * (row in overflow)
        values["AIT201"] += 9 * drifted
        stamp = (START + timedelta(seconds=row)).strftime(" %d/%m/%Y %I:%M:%S %p")
        yield [stamp, *values.values(), (labels or {}).get(row, "Normal")]


def write_swat(path, rows, separator=",", title=True):
    rows = [["", "P1", "", "", "", "", "P2"]] * title + list(rows)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(path)
    else:
        text = "".join(separator.join(map(str, row)) + "\n" for row in rows)
        path.write_text(text.replace(".", ",") if separator == ";" else text)
