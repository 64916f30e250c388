"""Time urbanshift_jax against its peers, on the device that JAX finds. Run nothing else meanwhile."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import show, suite
from benchmarks.cases import all_cases


def size(text: str) -> tuple[str, int]:
    """`KEY=N`, with N above zero."""
    key, number = text.split("=")
    if int(number) < 1:
        raise ValueError(text)
    return key, int(number)


def main() -> None:
    """Run the chosen cases, and write the JSON after each."""
    cases = all_cases()
    listing = "\n".join(
        f"  {name}: {' '.join(f'{k}={v}' for k, v in case.sizes.items())}" for name, case in cases.items()
    )
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"cases and their sizes:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", action="append", choices=cases, metavar="CASE", help="may be repeated")
    parser.add_argument("--size", action="append", type=size, default=[], metavar="KEY=N", help="may be repeated")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every figure here, and a chart beside it")
    parser.add_argument("--ours-only", action="store_true", help="time no peer")
    parser.add_argument(
        "--devices", type=int, nargs="+", metavar="N", help="also train on these counts (virtual on a CPU)"
    )
    parser.add_argument("--seconds", type=float, default=4.0, help="how long to time each side (default: 4)")
    given = parser.parse_args()
    chosen = [cases[name] for name in given.only or cases]
    if unknown := dict(given.size).keys() - {key for case in chosen for key in case.sizes}:
        parser.error(f"no chosen case has the size {', '.join(sorted(unknown))}; --help lists them")
    if given.json:
        given.json.parent.mkdir(parents=True, exist_ok=True)

    machine = suite.ask({"seconds": given.seconds / 4})
    present = machine["device_count"]
    counts = given.devices or [count for count in range(2, present + 1) if present % count == 0]
    if machine["platform"] != "cpu" and max(counts, default=1) > present:
        parser.error(f"there are only {present} devices")
    # The twins do not run on a TPU, and their time on the host would be no comparison.
    peers = not given.ours_only and machine["platform"] != "tpu"
    results = []
    for case in chosen:
        results.append(
            suite.run_case(
                case,
                machine,
                dict(given.size),
                seconds=given.seconds,
                peers=peers,
                device_counts=[n for n in counts if n > 1],
            )
        )
        if given.json:
            given.json.write_text(json.dumps(results, indent=1) + "\n")
    print(show.tables(results))
    if given.json:
        show.chart(results, given.json.with_suffix(".png"))
    if failed := [failure for result in results for failure in suite.failures(result)]:
        advice = 'The peers need `pip install ".[twins]"`, and --ours-only times none of them.'
        sys.exit("\n".join(["Failed:", *failed, advice]))


if __name__ == "__main__":
    main()
