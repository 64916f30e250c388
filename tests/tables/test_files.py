"""One table, as it may be saved."""

import bz2
import datetime
import gzip
import io
import lzma
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from compression import zstd

import duckdb
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from urbanshift_jax.errors import InputError
from urbanshift_jax.study import Settings, validate
from urbanshift_jax.tables import Column, OtherNumbers, Table, scan, text

COLUMNS = [Column("date", "date"), Column("place", "id"), Column("lat", "latitude"), Column("visits", "count")]
CLEAN = "date,place,lat,visits\n2020-04-03,007,48.5,1234.5\n2020-04-13,Café,48.25,0\n"
EXPECTED = pd.DataFrame(
    {
        "date": pd.to_datetime(["2020-04-03", "2020-04-13"]),
        "place": ["007", "Café"],
        "lat": [48.5, 48.25],
        "visits": [1234.5, 0.0],
    }
)
HEADER, FIRST, SECOND = CLEAN.splitlines()
RECORDS = EXPECTED.astype({"date": "str"})


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def feather():
    content = io.BytesIO()
    EXPECTED.to_feather(content)
    return content.getvalue()


def tarred():
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("table.csv"))
    return content.getvalue()


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": f"{HEADER}\n{FIRST}\r\n{SECOND}",
    "blank rows": f"{HEADER}\n\n{FIRST}\n,,,\n  \n{SECOND}\n\n",
    "title": f"Visits, by date\nExported,2020,,\n\n{CLEAN}",
    "padded": CLEAN.replace("date", " Date ").replace(",", " , "),
    "quoted": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "shuffled": f"{HEADER}\n{SECOND}\n{FIRST}\n",
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"export/table.csv": CLEAN, "__MACOSX/export/._table.csv": b"\0\5"}),
    "zip with a description": zipped({"README.txt": "Visits by day.", "map.pdf": "%PDF-1.4", "t.csv": CLEAN}),
    "zipped Parquet": zipped({"table.parquet": EXPECTED.to_parquet()}),
    "Feather": feather(),
    "Arrow stream": pl.from_pandas(EXPECTED).write_ipc_stream(None).getvalue(),
    "JSON records": RECORDS.to_json(orient="records", indent=1),
    "JSON lines": gzip.compress(RECORDS.to_json(orient="records", lines=True).encode()),
    "JSON lines that end in CR": RECORDS.to_json(orient="records", lines=True).replace("\n", "\r"),
    "JSON from an API": f'{{"count": 2, "results": {RECORDS.to_json(orient="records")}}}',
    "JSON split": RECORDS.to_json(orient="split"),
}


def same(rows):
    pd.testing.assert_frame_equal(rows, EXPECTED)


@pytest.mark.parametrize("way", SAVED)
def test_saved_another_way(load, length, way):
    same(load(SAVED[way], COLUMNS))


def test_own_names_and_no_header(load, length):
    names = {"place": "shop", "date": "day", "visits": "footfall", "lat": "y_coord"}
    same(load(CLEAN.replace(HEADER, "day,shop,y_coord,footfall"), COLUMNS, columns=names))
    same(load(f"\ufeff{FIRST}\n{SECOND}\n", COLUMNS, header=HEADER.split(",")))
    same(load(f"{FIRST}\n{SECOND}\n", COLUMNS, header=False, columns={"date": 1, "place": 2, "lat": 3, "visits": 4}))


def test_dataframe_and_parquet(load, length, tmp_path):
    same(load(EXPECTED.set_index("date"), COLUMNS))
    duckdb.from_df(EXPECTED).to_parquet(str(tmp_path / "t.parquet"))
    same(load(tmp_path / "t.parquet", COLUMNS))


def test_ids_that_pandas_made_floats_are_whole(load):
    rows = load(pd.DataFrame({"place": [60750101001000.0, None, 7.0]}), [Column("place", "id")])
    assert rows["place"].tolist() == ["60750101001000", "7"]


def test_excel(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    for title in ("2020", "again"):
        sheet = book.create_sheet(title)
        for row in (["Visits"], [], list(EXPECTED), *EXPECTED.itertuples(index=False)):
            sheet.append(list(row))
        book.save(tmp_path / f"{title}.xlsx")
    same(load(tmp_path / "2020.xlsx", COLUMNS))
    same(load(tmp_path / "again.xlsx", COLUMNS, sheet="again"))
    with pytest.raises(InputError, match="`sheet`"):
        load(tmp_path / "again.xlsx", COLUMNS)


def test_parts_are_joined_by_name_in_a_folder_with_odd_characters(load, save, length):
    save(f"{HEADER}\n{FIRST}\n", "it's [1]/a.csv")
    second = save("visits;lat;place;date\n0;48.25;Café;2020-04-13\n", "it's [1]/b.csv")
    same(load(second.with_name("*.csv"), COLUMNS))
    save(f"{HEADER}\n{FIRST}\n2020-04-04,a,48,many\n", "it's [1]/c.csv")
    with pytest.raises(InputError, match=r"c\.csv, data row 2, column `visits`: 'many'"):
        load(second.with_name("*.csv"), COLUMNS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(load, length, encoding):
    with pytest.raises(InputError, match="`encoding`"):
        load(CLEAN.encode(encoding), COLUMNS)
    same(load(CLEAN.encode(encoding), COLUMNS, encoding=encoding))


LONG = HEADER + "\n" + "".join(f"2020-04-03,{n},48.5,1\n" for n in range(3000))
FAULTS = {
    "empty": ("", "is empty"),
    "no rows": (HEADER, "a header and no rows"),
    "missing column": (CLEAN.replace("visits", "n"), "no column `visits`.*date, place, lat, n.*`columns"),
    "twice": (CLEAN.replace("lat", "visits"), "2 columns called `visits`"),
    "open quote": (CLEAN + '2020-04-14,a,48,"1', "line 4: a quote is never closed"),
    "short row": (CLEAN + "2020-04-14,a,48\n", "line 4: 3 cells"),
    "long row": (CLEAN + "2020-04-14,a,48,1,234\n", "line 4: 5 cells"),
    "late byte": (LONG.encode() + b"2020-04-14,\xe9,48,1\n", "`encoding`"),
    "half a gzip": (gzip.compress(LONG.encode())[:-2000], "cut short"),
    "half a workbook": (b"PK\x03\x04 and no more", "Excel"),
    "half a Parquet file": (b"PAR1 and no more", "Parquet"),
    "half a GeoJSON": ('{"type": "FeatureCollection", "features": [', "GeoJSON.*line 1"),
    "half a line of JSON": ('{"date": 1}\n{"date": 2}\n{"da', "JSON.*line 3"),
    "JSON that is no table": ('{"a": {"b": 1}}', "neither GeoJSON nor records"),
    "half an xz": (lzma.compress(LONG.encode())[:-200], "cut short"),
    "half a zstd": (zstd.compress(LONG.encode())[:-200], "cut short"),
    "half a Feather file": (feather()[:-100], "Feather"),
    "two tables in a zip": (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), r"'a\.csv', 'b\.csv'.*`sheet`"),
    "tar": (tarred(), "a tar archive"),
    "7z": (b"7z\xbc\xaf\x27\x1c\0\4", "a 7z archive"),
    "a web page": ("<!DOCTYPE html>\n<p>Not found</p>", "HTML"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_file(load, length, fault):
    content, message = FAULTS[fault]
    with pytest.raises(InputError, match=rf"^t: .*table\.csv.*{message}"):
        load(content, COLUMNS)


def test_a_missing_file_and_a_wrong_name(load, tmp_path):
    with pytest.raises(InputError, match=r"no file .*absent\.csv"):
        load(tmp_path / "absent.csv", COLUMNS)
    with pytest.raises(InputError, match="`columns` sets `footfall`"):
        load(CLEAN, COLUMNS, columns={"footfall": "visits"})


def test_filters_stay_text(load, audit):
    text = 'place,"it\'s ""x""",n\na,x\' OR 1=1 --,1.0\nb,y,1\nc,y,2\n'
    place = [Column("place", "id")]
    assert load(text, place, where={'it\'s "x"': "x' OR 1=1 --"})["place"].tolist() == ["a"]
    assert audit["t"].dropped == {"left out by `where`": 2}
    assert load(text, place, where={"n": 1, "place": ["b", "c"]})["place"].tolist() == ["b"]
    with pytest.raises(InputError, match="`place` holds values such as 'a', 'b', 'c'"):
        load(text, place, where={"place": "z"})


def test_a_study_locates_its_tables_and_fingerprints_ignore_where(save, tmp_path):
    class Study(Settings):
        visits: Table

    path = save(CLEAN, "here/visits.csv")
    shutil.copytree(path.parent, tmp_path / "there")
    here, there = (
        validate(Study, {"visits": "visits.csv"}, name="s", folder=tmp_path / f).visits for f in ("here", "there")
    )
    assert here.path == path
    assert here.fingerprint() == there.fingerprint()
    path.write_text(CLEAN.replace("007", "008"))
    assert here.fingerprint() != there.fingerprint()
    frame = validate(Study, {"visits": EXPECTED}, name="s")
    assert frame.model_dump(mode="json")["visits"]["path"] == "<DataFrame>"
    assert frame.visits.fingerprint() == Table.of(EXPECTED.copy()).fingerprint() != Table.of(EXPECTED[:1]).fingerprint()
    with pytest.raises(InputError, match=r"unknown key `visits\.colums`"):
        validate(Study, {"visits": {"path": "a", "colums": {}}}, name="s")


def test_scan_fetches_no_extension_and_leaves_no_copy(save, audit, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with scan(Table.of(save(CLEAN)), "t", COLUMNS, audit) as rows:
        query = "SELECT sum(visits), current_setting('autoinstall_known_extensions') FROM t"
        assert rows.query("t", query).fetchall() == [(1234.5, False)]
        (folder,) = scratch.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not list(scratch.iterdir())


KILLED_WHILE_READING = """
import os, signal, sys
from urbanshift_jax.tables import Audit, Column, Table, scan

with scan(Table.of(sys.argv[1], encoding="utf-16"), "pings", [Column("person", "id")], Audit()):
    print(*sorted(sys.modules), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_a_killed_reader_leaves_no_row_and_loaded_no_other_format(save, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    pings = save(("person\n" + "alice\n" * 30_000).encode("utf-16"))
    command = [sys.executable, "-c", KILLED_WHILE_READING, pings]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, capture_output=True, text=True)
    assert done.returncode == -15, done.stderr
    assert [path for path in scratch.rglob("*") if path.is_file()] == []
    assert not {"pyogrio", "shapely", "pyproj", "openpyxl", "pooch"} & set(done.stdout.split())


def test_a_member_of_a_zip_is_chosen_by_name(load):
    same(load(zipped({"a.csv": HEADER, "b.csv": CLEAN}), COLUMNS, sheet="b.csv"))


@pytest.mark.parametrize(("parts", "rows"), [(40, 3000), (1000, 30)])
def test_many_gzipped_parts(load, save, monkeypatch, parts, rows):
    monkeypatch.setattr(text, "DIRECT_BYTES", 0)
    for part in range(parts):
        path = save(gzip.compress(("person,x\n" + f"{part},1\n" * rows).encode()), f"parts/{part:04}.csv.gz")
    save("", "parts/_SUCCESS")
    found = load(path.with_name("*"), [Column("person", "id"), Column("x", "integer")])
    assert found["person"].value_counts().to_dict() == dict.fromkeys(map(str, range(parts)), rows)


def test_parts_that_each_have_their_own_header(load, save, monkeypatch):
    monkeypatch.setattr(text, "DIRECT_BYTES", 0)
    for part in range(40):
        path = save(gzip.compress(f"person,note {part}\n{part},x\n".encode()), f"parts/{part}.csv.gz")
    assert len(load(path.with_name("*"), [Column("person", "id")])) == 40


def test_a_part_may_hold_only_its_header(load, save, length):
    save(HEADER + "\n", "parts/a.csv")
    save(HEADER.replace(",", ";"), "parts/b.csv")
    save(EXPECTED[:0].to_parquet(), "parts/c.parquet")
    same(load(save(CLEAN, "parts/d.csv").with_name("*"), COLUMNS))


def test_parts_with_different_numbers_are_joined_but_an_id_must_be_in_all(load, save, length):
    save("date,rain,place\n2020-01-01,1,a\n", "parts/a.csv")
    parts = save("date,wind\n2020-01-02,2\n", "parts/b.csv").with_name("*")
    rows = load(parts, [COLUMNS[0], OtherNumbers()])
    assert rows[["rain", "wind"]].fillna(-1).to_numpy().tolist() == [[1, -1], [-1, 2]]
    with pytest.raises(InputError, match=r"a\.csv has the column `place`, and .*b\.csv does not"):
        load(parts, [COLUMNS[0], Column("place", "id", required=False, blank="keep")])


def test_a_fault_names_its_parquet_part(load, save, length):
    save(EXPECTED.to_parquet(), "parts/a.parquet")
    second = save(EXPECTED.assign(visits=[1.0, -1.0]).to_parquet(), "parts/b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet, data row 2"):
        load(second.with_name("*"), COLUMNS)


IN_MEMORY = {
    "Polars": lambda: pl.from_pandas(EXPECTED).with_columns(pl.col("date").cast(pl.Date)),
    "Polars categories": lambda: pl.from_pandas(EXPECTED).with_columns(pl.col("place").cast(pl.Categorical)),
    "Arrow": lambda: pa.Table.from_pandas(EXPECTED),
    "Arrow that can be read once": lambda: pa.Table.from_pandas(EXPECTED).to_reader(),
    "Arrow types in pandas": lambda: EXPECTED.convert_dtypes(dtype_backend="pyarrow"),
    "unnamed date index": lambda: EXPECTED.set_index("date").rename_axis(None),
    "unnamed period index": lambda: EXPECTED.set_index("date").rename_axis(None).to_period("D"),
    "unnamed index of Python's dates": lambda: EXPECTED.drop(columns="date").set_axis(
        EXPECTED["date"].dt.date.tolist()
    ),
    "decimals": lambda: pl.from_pandas(EXPECTED).with_columns(pl.col("visits").cast(pl.Decimal(10, 3))),
    "sparse": lambda: EXPECTED.astype({"visits": pd.SparseDtype(float, 0.0), "lat": pd.SparseDtype(float)}),
    "objects": lambda: EXPECTED.astype(object),
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_a_table_in_memory_is_read_and_fingerprinted(load, kind):
    class Study(Settings):
        visits: Table

    same(load(IN_MEMORY[kind](), COLUMNS))
    first, again = (validate(Study, {"visits": IN_MEMORY[kind]()}, name="s") for _ in range(2))
    assert first.visits.fingerprint() == again.visits.fingerprint() != Table.of(first.visits.path[:1]).fingerprint()
    assert first.model_dump(mode="json")["visits"]["path"] == "<DataFrame>"


def test_a_long_id_beside_a_blank_keeps_its_digits(load):
    assert load(pl.DataFrame({"place": [2**60 + 1, None]}), COLUMNS[1:2])["place"].tolist() == [str(2**60 + 1)]


def test_an_unnamed_date_index_in_parquet(load):
    same(load(EXPECTED.set_index("date").rename_axis(None).to_parquet(), COLUMNS))


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/St_Johns", datetime.timezone(datetime.timedelta(hours=9))])
def test_local_midnights_with_a_zone_are_their_own_dates(load, length, zone):
    aware = EXPECTED.assign(date=EXPECTED["date"].dt.tz_localize(zone))
    same(load(aware, COLUMNS))
    same(load(aware.to_parquet(), COLUMNS))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_spark_s_timestamps_are_instants(load, length, pack):
    content = io.BytesIO()
    utc = pa.table({"time": pd.to_datetime(["2020-04-02 15:00"])})
    pq.write_table(utc, content, use_deprecated_int96_timestamps=True, store_schema=False)
    time = [Column("time", "time")]
    assert load(pack(content.getvalue()), time, zone="Asia/Tokyo")["time"][0] == pd.Timestamp("2020-04-03 00:00")
    with pytest.raises(InputError, match="`timezone`"):
        load(pack(content.getvalue()), time)


def test_excel_s_date_beside_a_time_in_east_asian_formats(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Day", "Clock"])
    book.active.append([datetime.date(2020, 4, 3), datetime.time(13, 30)])
    book.active.append([43925, 0.25])
    book.active["A3"]._style = openpyxl.styles.cell_style.StyleArray([0, 0, 0, 31, 0, 0, 0, 0, 0])
    book.active["B3"]._style = openpyxl.styles.cell_style.StyleArray([0, 0, 0, 32, 0, 0, 0, 0, 0])
    book.save(tmp_path / "t.xlsx")
    rows = load(tmp_path / "t.xlsx", [Column("time", "time")], columns={"time": ["Day", "Clock"]})
    assert rows["time"].astype(str).tolist() == ["2020-04-03 13:30:00", "2020-04-04 06:00:00"]
