"""The paper's study, on simulated files in YJMob100K's format; and every experiment at its quick size."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import urbanshift_jax as urbanshift
from benchmarks.cases import ingest
from experiments.common import main
from experiments.footprint_common import QUICK
from urbanshift_jax.commands.request import Request
from urbanshift_jax.footprint.data.features import cut_examples
from urbanshift_jax.footprint.simulate import simulate
from urbanshift_jax.tables import download_yjmob100k

STUDY = Path(__file__).parents[2] / "experiments" / "yjmob100k.toml"


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    served, folder = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("downloaded")
    city = simulate(40, side=12, days_before=60, gridded=True)
    city.pings.to_csv(served / "yjmob100k-dataset2.csv.gz", index=False)
    city.places.to_csv(served / "cell_POIcat.csv.gz", index=False)
    (served / "POI_datacategories.csv").write_text("Food\nShopping\nEntertainment\nHospital\n", encoding="utf-8-sig")
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in served.iterdir()}
    handler = partial(SimpleHTTPRequestHandler, directory=served)
    with HTTPServer(("127.0.0.1", 0), handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download_yjmob100k(folder, f"http://127.0.0.1:{server.server_port}", hashes)
        server.shutdown()
    return folder


@pytest.mark.slow
def test_the_papers_study_trains_on_files_in_the_published_format(downloaded, tmp_path):
    sizes = {"split.train": 20, "split.validation": 5, "split.test": 5, "model.window": 8, "training.batch_size": 4}
    outcome = urbanshift.train(STUDY, tmp_path / "run", downloaded, QUICK | sizes, progress=False)
    assert [outcome.protocol[f"{side}_people"] for side in ("train", "validation", "test")] == [20, 5, 5]
    assert outcome.scores["test"]["recency"]["average_precision"] > 0.3
    assert {"x", "y"} <= set(outcome.tables["predictions"])
    assert not outcome.maps


def test_the_ingest_benchmarks_two_sides_find_the_same_homes_and_footprints(downloaded):
    data = Request.open(STUDY, downloaded, {"skip_days": []}).read()
    homes, before, after = ingest.with_pandas(downloaded / "yjmob100k-dataset2.csv.gz")

    def cells(person, where):
        table = data.city.locate(*where.T)
        return set(zip(data.ids[person].astype(int), table.y, table.x, strict=True))

    found = [cells(data.everyone, cut_examples(data, data.everyone, 60).home)]
    for days in ((0, 60), (60, 75)):
        visits = data.visits.take(data.visits.days_in(*days) > 0)
        found.append(cells(visits.person, visits.cell))
    assert found == [set(zip(rows.uid, rows.y, rows.x, strict=True)) for rows in (homes, before, after)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return urbanshift.init("footprint", tmp_path_factory.mktemp("city"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows"), [("ablation", 8), ("windows", 4), ("control", 4), ("panels", 4), ("pairs", 2)]
)
def test_each_experiment_writes_its_table_and_figure(study, name, rows):
    script, out = import_module(f"experiments.footprint_{name}"), study.parent / "out"
    main(script.run, script.QUICK, [str(study), "--out", str(out), "--quick"])
    table = pd.read_csv(out / f"{name}.csv")
    assert len(table) == rows
    assert table.iloc[:, 2].notna().all()
    assert all((out / f"{name}.{kind}").stat().st_size for kind in ("md", "tex", "png"))
