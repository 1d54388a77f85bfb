"""Turns the benchmark's results into tables and a chart."""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from cases.workloads import LARGE

from harness.runs import Record

PASSES = ("forward", "forward+backward")
# On a GPU, forward+backward again: without autograd's second thread, and without the host.
SETTINGS = ("one thread", "graph")
PEERS = ("mm loop", "_grouped_mm", "linear loop")


def floor(results: Record, run: Record, name: str, rate: float | None = None) -> float:
    """The least time to move each operand once or to do the arithmetic; thrice with backward."""
    rate = rate or results["rates"][run["precision"]]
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
    if means := [row for precision in results["rates"] for row in _means(results, precision)]:
        parts.append("### the large shapes over their floors: mean (worst)\n\n" + markdown(means))
    return "\n\n".join(parts)


def chart(results: Record, path: Path) -> None:
    """Draws each contender's time over the floor for the shapes suite."""
    from matplotlib.figure import Figure

    shapes = [run for run in results["runs"] if run["suite"] == "shapes"]
    precisions = list(dict.fromkeys(run["precision"] for run in shapes))
    figure = Figure(figsize=(1 + 3.4 * len(precisions), 5.4), layout="constrained")
    grid = figure.subplots(2, len(precisions), sharex=True, sharey=True, squeeze=False)
    styles = {"ours": "#d1495b", "_grouped_mm": "#30638e", "mm loop": "#a0a0a0"}
    for column, precision in enumerate(precisions):
        runs = _large(results, precision) or [r for r in shapes if r["precision"] == precision]
        for axes, name in zip(grid[:, column], PASSES, strict=True):
            for place, (contender, colour) in enumerate(styles.items()):
                for i, run in enumerate(runs):
                    x, time = i + (place - 1) * 0.28, run["times"][contender].get(name)
                    if time is None:
                        axes.text(x, 1.1, "refused", rotation=90, ha="center", size=7, color=colour)
                        continue
                    label = "pyg_lib" if contender == "ours" else f"torch {contender}"
                    axes.bar(x, time / floor(results, run, name), 0.28, color=colour, label=label)
            axes.axhline(1, color="black", linewidth=0.8)
            axes.set(title=f"{precision}, {name}", yscale="log", ylim=(0.4, 20))
            axes.set_yticks([1, 2, 5, 10, 20], ["floor", "2×", "5×", "10×", "≥20×"])
            axes.set_xticks(range(len(runs)), [r["name"] for r in runs], rotation=35, ha="right")
            axes.minorticks_off()
    handles, labels = grid[0, 0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.suptitle(f"segment_matmul on {results['device']}: time over the floor, lower is better")
    figure.savefig(path, dpi=100)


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


def _means(results: Record, precision: str) -> Iterator[dict[str, str]]:
    runs = _large(results, precision)
    floors: dict[str, float | None] = {precision: None}
    # The floor of fp32 is that of plain FMA, which three TF32 products can pass.
    if precision == "fp32" and "tf32" in results["rates"]:
        floors["fp32, at a third of the TF32 rate"] = results["rates"]["tf32"] / 3
    for label, rate in floors.items() if runs else ():
        row = {"precision": label}
        for name in PASSES + SETTINGS:
            ratios = [_over_floor(results, run, name, rate) for run in runs]
            row[name] = f"{statistics.geometric_mean(ratios):.2f} ({max(ratios):.2f})"
        yield row


def _large(results: Record, precision: str) -> list[Record]:
    names = {workload.name for workload in LARGE}
    return [r for r in results["runs"] if r["name"] in names and r["precision"] == precision]


def _over_floor(results: Record, run: Record, name: str, rate: float | None = None) -> float:
    return run["times"]["ours"][name] / floor(results, run, name, rate)


def _pair(values: Iterable[float], spec: str = ".2f") -> str:
    return " / ".join(format(value, spec) for value in values)


def markdown(rows: list[dict[str, str]]) -> str:
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    header = {key: key for key in widths}, {key: "-" * (n - 1) + ":" for key, n in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[key].rjust(n) for key, n in widths.items()) + " |"
        for row in (*header, *rows)
    )
