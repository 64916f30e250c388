"""Seeded random tables, and the limits."""

import contextlib
import gzip
import random
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import shapely

from urbanshift_jax.errors import InputError
from urbanshift_jax.geo import read_geojson, write_geojson
from urbanshift_jax.tables import Column, OtherNumbers, is_escaped, write_csv, write_parquet

DATE, PLACE = Column("date", "date"), Column("place", "id")
VISITS = [DATE, PLACE, Column("lat", "latitude"), Column("visits", "count")]
BLOCKS = pd.DataFrame({"block": ["a"], "geometry": [shapely.box(-82.4, 29.6, -82.3, 29.7)]})
FIX = "20220928, {}00,  , HU, {}N,  82.4W, 100,  950" + ", 90" * 13 + "\n"
SAMPLES = [
    ('date,place,lat,visits\n2020-04-03,"a, b",48.5,1\n04/13/2020,c,48.5,"1,234"\n', VISITS),
    (
        "time;n;rain\n2020-04-03T10:00:00+09:00;1;0,5\n1585839600;2;1,5\n",
        [Column("time", "time"), Column("n", "integer"), OtherNumbers()],
    ),
    (
        '{"type": "FeatureCollection", "features": [{"type": "Feature", '
        '"properties": {"place": 1}, "geometry": {"type": "Point", "coordinates": [2, 48]}}]}',
        [PLACE, Column("geometry", "geometry")],
    ),
    ("AL092022, IAN, 2,\n" + FIX.format("00", 28.0) + FIX.format(12, 31.0), [DATE, Column("severity", "count")]),
    ("Province/State,Country/Region,1/22/20,1/23/20\n,Japan,2,3\n", [DATE, Column("total_cases", "count")]),
]
PIECES = [*"\",;\t\n\r.-'{}[]\\/:9e ", "\0", "\ufeff", "é", "99999999999", "1e999", "nan", "null", ""]


@pytest.mark.parametrize("sample", range(len(SAMPLES)))
def test_a_damaged_file_is_read_or_refused(load, length, sample):
    text, columns = SAMPLES[sample]
    assert len(load(text, columns, zone="Asia/Tokyo", blocks=BLOCKS))
    chance = random.Random(sample)
    for _ in range(8):
        at = chance.randrange(len(text))
        damaged = text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 1, 3, len(text)]) :]
        with contextlib.suppress(InputError):
            assert len(load(damaged, columns, zone="Asia/Tokyo", blocks=BLOCKS))


@pytest.mark.parametrize("seed", range(5))
def test_what_pandas_writes_is_read_back(load, length, seed):
    chance = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-01", periods=30),
            "place": ["0" + "".join(chance.choice([*"ab\",;\t\n'é서 "], 4)) + "1" for _ in range(30)],
            "lat": chance.uniform(-50, 80, 30),
            "visits": chance.lognormal(5, 3, 30).round(2),
        }
    )
    delimiter = str(chance.choice([*",;\t"]))
    text = frame.sample(frac=1, random_state=seed)[chance.permutation(list(frame))].to_csv(
        sep=delimiter,
        decimal=str(chance.choice([*".,"])),
        date_format=str(chance.choice(["%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d %b %Y"])),
        lineterminator=str(chance.choice(["\n", "\r\n"])),
    )
    pd.testing.assert_frame_equal(load(text, VISITS), frame, check_exact=True)


@pytest.mark.parametrize("seed", range(3))
def test_ids_come_back_as_they_went_in(load, length, tmp_path, seed):
    chance = random.Random(seed)
    ids = {
        "-Kx9a",
        "'-Kx9a",
        "''-Kx9a",
        "+82-10-1",
        "@5vg-7gq-tvz",
        "+82",
        "-5",
        "007",
        "7",
        "7.0",
        "NA",
        "null",
        "[1]",
    }
    ids |= {"".join(chance.choices("''-+=@0 1e.,;\"\\/é서[{", k=chance.randint(1, 4))).strip() for _ in range(300)}
    ids = sorted(ids - {""})
    frame = pd.DataFrame({"place": ids, "visits": 1.0})
    rows = load(frame.to_csv(index=False), [PLACE, VISITS[-1]], key=("place",))
    assert rows["place"].tolist() == ids

    write_parquet(rows, tmp_path / "out.parquet")
    assert load(tmp_path / "out.parquet", [PLACE])["place"].tolist() == ids
    write_geojson(rows.assign(geometry=shapely.Point(2, 48)), tmp_path / "out.geojson")
    assert read_geojson(tmp_path / "out.geojson")["place"].tolist() == ids
    assert load(tmp_path / "out.geojson", [PLACE])["place"].tolist() == ids

    write_csv(rows, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)["place"].tolist()
    assert not any(text.lstrip()[0] in "=+-@" for text in written)
    assert [re.sub(r"^'(?='*\s*[-=+@])", "", text) for text in written] == ids
    assert is_escaped(rows)
    assert not is_escaped(rows[rows["place"] == written])


PAST_LIMITS = """
import sys
import pandas as pd
from urbanshift_jax.errors import InputError
from urbanshift_jax.geo import GeohashGrid, Grid
from urbanshift_jax.geo import read_geojson, write_geojson
from urbanshift_jax.tables import Audit, Column, Table, read

def load(source, kind):
    read(Table.of(source), "t", [Column("x", kind)], Audit())

for attempt in (
    lambda: load(pd.DataFrame({"x": ["2020-01-01", "2190-01-01"]}), "date"),
    lambda: load(pd.DataFrame({"x": range(100_000)}), "category"),
    lambda: load(sys.argv[1], "text"),
    lambda: load(sys.argv[2], "text"),
    lambda: Grid.fit([35.7, 40.7], [139.7, -74.0], 500),
    lambda: Grid.fit([35.7, 35.8], [139.7, 139.8], 1e-9),
    lambda: GeohashGrid.fit([35.7, 35.8], [139.7, 139.8], 12),
):
    try:
        attempt()
    except InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_input_past_a_limit_is_refused_within_2_gb(save):
    endless = save(gzip.compress(b"x" * 10_000_000) * 400, "endless.csv.gz")
    wide = save("x" + ",c" * 10_000 + "\n" + "1," * 10_000 + "1\n", "wide.csv")
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))\n"
    done = subprocess.run([sys.executable, "-c", cap + PAST_LIMITS, endless, wide], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ["the limit" in line for line in done.stdout.splitlines()] == [True] * 7
