"""The benchmark's own arithmetic, and one small run of its command."""

import json

import jax
import jax.numpy as jnp
import pytest

from benchmarks import __main__ as command
from benchmarks import suite
from benchmarks.engine import product_flops
from tests.processes import python


def test_products_are_counted_through_scans():
    def repeated(left, right):
        return jax.lax.scan(lambda x, _: (x @ right, None), left, length=5)[0]

    assert product_flops(jax.make_jaxpr(repeated)(jnp.ones((2, 3)), jnp.ones((3, 3))).jaxpr) == 5 * 2 * (2 * 3 * 3)


def test_one_configuration_of_a_peer_that_cannot_run_fails_the_benchmark_and_leaves_no_ratio(monkeypatch, capsys):
    machine = {"platform": "cpu", "device": "a CPU", "device_count": 1, "versions": {}}
    machine |= {"ceiling_flops_per_s": 1.0, "ceiling_bytes_per_s": 1.0}

    def ask(order, devices=1):
        if (order.get("side"), order.get("configuration")) == ("peers", "compiled"):
            raise suite.WorkerError("ImportError: no compiler")
        return dict.fromkeys(("s", "low_s", "high_s", "compile_s", "peak_bytes"), 1.0) if "case" in order else machine

    monkeypatch.setattr(suite, "ask", ask)
    monkeypatch.setattr("sys.argv", ["benchmarks", "--only", "footprint-step"])
    with pytest.raises(SystemExit, match="footprint-step, peer compiled: ImportError: no compiler"):
        command.main()
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[-1].split("|")]
    assert cells[3:5] == ["failed", ""]


@pytest.mark.slow
def test_the_command_writes_a_table_json_and_a_chart(tmp_path):
    sizes = ["--size", "blocks=5", "--size", "weeks=30"]
    output, _ = python(
        "-m", "benchmarks", "--only", "resilience", *sizes, "--seconds", 0.01, "--json", tmp_path / "a.json"
    )
    (result,) = json.loads((tmp_path / "a.json").read_bytes())
    assert (result["case"], result["sizes"]) == ("resilience", {"blocks": 5, "weeks": 30})
    assert {"device", "ours_s", "peer_s", "peer", "ratio", "same_algorithm_s"} <= set(result)
    assert result["ratio"] == pytest.approx(result["peer_s"] / result["ours_s"])
    assert "| resilience" in output
    assert (tmp_path / "a.png").stat().st_size
