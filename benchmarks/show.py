"""The results as Markdown tables and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy from urbanshift_jax.report.figures import figure

type Results = Sequence[Mapping[str, Any]]


def tables(results: Results) -> str:
    """The machine, the times and ratios, and the throughput by device count."""
    first = results[0]
    versions = ", ".join(f"{name} {version}" for name, version in first["versions"].items())
    ceilings = f"{first['ceiling_flops_per_s'] / 1e9:,.0f} GFLOP/s and {first['ceiling_bytes_per_s'] / 1e9:,.0f} GB/s"
    timed = [result for result in results if result["ours_s"]]
    header = [
        "Case",
        "Ours (quartiles)",
        "Peer",
        "Ratio",
        "Target",
        "Same algorithm",
        "Ratio",
        "Compile",
        "Peak",
        "Of ceiling",
    ]
    parts = [f"{first['device']}; {versions}. Measured ceilings: {ceilings}.", _markdown(header, [*map(_row, timed)])]
    scaling = [
        [result["case"], str(count), f"{1 / figures['s']:.3g}", f"{figures['exchanged_bytes']:,.0f}"]
        for result in timed
        if result.get("by_device_count")
        for count, figures in ({1: result["ours"]} | result["by_device_count"]).items()
        if "s" in figures
    ]
    if scaling:
        parts.append(_markdown(["Case", "Devices", "Steps a second", "Bytes exchanged a step"], scaling))
    return "\n\n".join(parts)


def chart(results: Results, path: Path) -> None:
    """Each side's time on a logarithmic axis, with our lead beside each peer's mark."""
    picture, (axes,) = figure(height=1.4 + 0.45 * len(results))
    sides = (
        ("ours_s", None, "urbanshift_jax", "o"),
        ("peer_s", "ratio", "fastest peer", "s"),
        ("same_algorithm_s", "same_algorithm_ratio", "same algorithm in PyTorch", "D"),
    )
    for offset, (key, ratio, label, marker) in zip((0, -0.2, 0.2), sides, strict=True):
        points = [
            (result[key], row + offset, result.get(ratio)) for row, result in enumerate(results) if result.get(key)
        ]
        axes.plot([x for x, _, _ in points], [y for _, y, _ in points], marker, label=label)
        for x, y, lead in points if ratio else ():
            axes.annotate(_times(lead), (x, y), xytext=(7, -3), textcoords="offset points", fontsize="small")
    axes.set(
        xscale="log", xlabel="Seconds (less is better)", title=results[0]["device"], ylim=(len(results) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(results)), [result["case"] for result in results])
    axes.grid(axis="y", alpha=0.3)
    picture.legend(loc="outside lower center", ncols=3, frameon=False)
    picture.savefig(path, dpi=130)


def _row(result: Mapping[str, Any]) -> list[str]:
    ours, share = result["ours"], result.get("share_of_ceiling")
    return [
        result["case"],
        f"{ours['s']:.3g} s ({ours['low_s']:.3g}–{ours['high_s']:.3g})",
        _fastest(result, "peer"),
        _times(result["ratio"]),
        _times(result["target"]),
        _fastest(result, "same_algorithm"),
        _times(result["same_algorithm_ratio"]),
        f"{ours['compile_s']:.1f} s",
        f"{ours['peak_bytes'] / 1e9:.2f} GB",
        f"{share:.0%}" if share else "",
    ]


def _fastest(result: Mapping[str, Any], side: str) -> str:
    if any("error" in figures for figures in result[f"{side}_all"].values()):
        return "failed"
    return f"{result[f'{side}_s']:.3g} s, {result[side]}" if result[side] else ""


def _times(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
