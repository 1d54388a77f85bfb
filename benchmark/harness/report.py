"""Turns the benchmark's results into tables."""

import statistics
from collections.abc import Iterable

from cases.workloads import LARGE

from harness.runs import Record

PASSES = ("forward", "forward+backward")
# On a GPU, forward+backward again: without autograd's second thread, and without the host.
SETTINGS = ("one thread", "graph")
PEERS = ("mm loop", "_grouped_mm", "linear loop")


def floor(results: Record, run: Record, name: str) -> float:
    """The least time to move each operand once or to do the arithmetic; thrice with backward."""
    rate = results["rates"][run["precision"]]
    forward = max(run["bytes"] / results["bandwidth"], run["flops"] / rate)
    return forward if name == "forward" else 3 * forward


def tables(results: Record) -> str:
    rates = ", ".join(f"{rate / 1e6:.3g} TFLOP/s in {p}" for p, rate in results["rates"].items())
    heading = (
        f"{results['device']}, torch {results['torch']}, backend {results['backend']}: "
        f"{results['bandwidth'] / 1e3:,.0f} GB/s, {rates}.\n"
        "Times are in µs; a pair is forward / forward+backward.\n"
        f"Forward+backward of an op that does nothing takes {results['autograd']:.0f} µs."
    )
    parts = [heading]
    for suite in dict.fromkeys(run["suite"] for run in results["runs"]):
        runs = [run for run in results["runs"] if run["suite"] == suite]
        parts.append(f"### {suite}\n\n" + markdown([_row(results, run) for run in runs]))
    large = {workload.name for workload in LARGE}
    for title, runs in {
        "large": [run for run in results["runs"] if run["name"] in large],
        "random": [run for run in results["runs"] if run["suite"] == "random"],
    }.items():
        groups = [[r for r in runs if r["precision"] == each] for each in results["rates"]]
        if means := [_means(results, group) for group in groups if group]:
            parts.append(
                f"### the {title} shapes over their floors: mean (worst)\n\n" + markdown(means)
            )
    return "\n\n".join(parts)


def _row(results: Record, run: Record) -> dict[str, str]:
    times = run["times"]
    ours = [times["ours"][name] for name in PASSES]
    row = {"workload": run["name"], "precision": run["precision"], "pyg_lib": _pair(ours, ",.0f")}
    if "bytes" in run:
        row["floor"] = f"{floor(results, run, 'forward'):,.0f}"
        row["× floor"] = _pair(_over_floor(results, run, name) for name in PASSES)
        row["with bias"] = _pair(run["bias cost"].values(), "+.0%")
    for peer in filter(times.__contains__, PEERS):
        refused = "refused" in times[peer]
        row[f"`{peer}`"] = "refused" if refused else _pair((times[peer][n] for n in PASSES), ",.0f")
    if rivals := [times[peer] for peer in PEERS if "forward" in times.get(peer, ())]:
        row["speed-up"] = _pair(min(r[n] for r in rivals) / times["ours"][n] for n in PASSES)
    more = filter(times["ours"].__contains__, (*SETTINGS, "extra MiB"))
    return row | {name: f"{times['ours'][name]:,.0f}" for name in more}


def _means(results: Record, runs: list[Record]) -> dict[str, str]:
    row = {"precision": runs[0]["precision"]}
    for name in filter(runs[0]["times"]["ours"].__contains__, PASSES + SETTINGS):
        ratios = [_over_floor(results, run, name) for run in runs]
        row[name] = f"{statistics.geometric_mean(ratios):.2f} ({max(ratios):.2f})"
    return row


def _over_floor(results: Record, run: Record, name: str) -> float:
    return run["times"]["ours"][name] / floor(results, run, name)


def _pair(values: Iterable[float], spec: str = ".2f") -> str:
    return " / ".join(format(value, spec) for value in values)


def markdown(rows: list[dict[str, str]]) -> str:
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    header = {key: key for key in widths}, {key: "-" * (n - 1) + ":" for key, n in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[key].rjust(n) for key, n in widths.items()) + " |"
        for row in (*header, *rows)
    )
