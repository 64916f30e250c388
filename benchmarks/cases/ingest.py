"""From a gzipped file of YJMob100K's shape to everyone's home and footprints."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

lazy import duckdb
lazy import pandas as pd
lazy import platformdirs

from benchmarks.case import Case, Sizes, Work
lazy from urbanshift_jax.footprint.data.features import cut_examples
lazy from urbanshift_jax.footprint.data.read import read
lazy from urbanshift_jax.footprint.simulate import simulate
lazy from urbanshift_jax.footprint.study import FootprintStudy
lazy from urbanshift_jax.tables import Audit

EVENT, DAYS_AFTER = 60, 15


def simulated_file(people: int) -> Path:
    """About 1,170 rows a person, kept between runs. Another process writes it, so that its memory is not counted."""
    path = platformdirs.user_cache_path("urbanshift-benchmarks", ensure_exists=True) / f"pings-{people}.csv.gz"
    if not path.exists():
        subprocess.run([sys.executable, "-m", __spec__.name, str(people), path], check=True)
    return path


def write(people: int, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        part, whole = Path(folder) / "part.csv", Path(folder) / "whole.csv.gz"
        with gzip.open(whole, "wb", compresslevel=1) as file:
            for first in range(0, people, 5000):
                count = min(people - first, 5000)
                pings = simulate(
                    count, side=200, days_before=EVENT, pings_a_day=17, haunts=200, gridded=True, seed=first
                ).pings
                duckdb.from_df(pings.assign(uid=pings.uid + first)).write_csv(str(part), header=not first)
                file.write(part.read_bytes())
        whole.rename(path)


def ours(sizes: Sizes) -> Work:
    study = FootprintStudy.model_validate({"pings": simulated_file(sizes["people"]), "event": EVENT})

    def run() -> object:
        data = read(study, Audit())
        return data.visits, cut_examples(data, data.everyone, data.event).home

    return Work(run)


def with_pandas(path: Path) -> tuple:
    """Homes, and the cells visited before and after the event. Unlike ours, it keeps no dates and checks no value."""
    pings = pd.read_csv(path, dtype={"uid": "int32", "d": "int8", "t": "int8", "x": "int16", "y": "int16"})
    pings = pings[(pings.x != 999) & (pings.d < EVENT + DAYS_AFTER)]
    earlier = pings.d < EVENT
    before = pings[earlier].assign(night=lambda rows: (rows.t >= 40) | (rows.t < 16))
    cells = before.groupby(["uid", "y", "x"]).night.agg(["sum", "size"]).reset_index()
    homes = cells.loc[(cells["sum"] * 2**26 + cells["size"]).groupby(cells.uid).idxmax(), ["uid", "y", "x"]]
    return homes, cells, pings.loc[~earlier, ["uid", "y", "x"]].drop_duplicates()


def peer(sizes: Sizes) -> Work:
    path = simulated_file(sizes["people"])
    return Work(lambda: with_pandas(path))


CASES = (Case("ingest", {"people": 25_000}, ours, peers={"pandas": peer}, targets={"cpu": 2}),)

if __name__ == "__main__":
    write(int(sys.argv[1]), Path(sys.argv[2]))
