import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from urbanshift_jax.errors import UrbanshiftError
from urbanshift_jax.runs import run, store

ARRAYS = {"a.b": {"c/d": np.arange(3, dtype=np.uint8), "0": np.float32(2)}, "none": np.zeros((2, 0), bool)}


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)


@pytest.mark.parametrize("name", ["it's here", "runs [1]/r", "what?*", "100%20 #1|{a}", "서울"])
def test_the_store_returns_what_it_was_given_under_any_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = ARRAYS | {"hashes": np.uint64([2**64 - 1])}
    store.save(Path(name), arrays, {"name": "서울"})
    loaded, metadata = store.load(Path(name))
    assert_same(loaded, arrays)
    assert metadata == {"name": "서울"}


def test_a_model_that_format_1_saved_under_brackets_opens(tmp_path):
    """There, Orbax missed its own process's folder, and wrote no manifest above it."""
    store.save(tmp_path / "model", ARRAYS, {})
    (tmp_path / "model/arrays/manifest.ocdbt").unlink()
    shutil.rmtree(tmp_path / "model/arrays/d")
    sums = json.loads((tmp_path / "model/checksums.json").read_bytes())
    kept = {name: digest for name, digest in sums.items() if (tmp_path / "model" / name).exists()}
    (tmp_path / "model/checksums.json").write_text(json.dumps(kept))
    assert_same(store.load(tmp_path / "model")[0], ARRAYS)


def test_a_model_that_does_not_read_back_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "load", lambda folder: ({"w": np.zeros(2)}, {}))
    with pytest.raises(UrbanshiftError, match="did not read back"):
        run.save(tmp_path, {"w": np.ones(2)}, {})
    assert not list(tmp_path.iterdir())
