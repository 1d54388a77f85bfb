"""Draws the README's chart of whole models."""

from pathlib import Path

from matplotlib.figure import Figure

from harness.runs import Record

COLOURS = {"stock": "#a0a0a0", "torch.compile": "#30638e", "accelerated": "#d1495b"}
TITLES = {"ms": "Time of forward+backward, ms", "MiB": "Peak memory, MiB"}


def draw(results: Record, path: Path) -> None:
    """A bar's length is its share of the stock model's figure, and its label the figure itself."""
    runs = results["runs"]
    first = next(iter(runs.values()))
    contenders = [name for name in COLOURS if name in first]
    units = [unit for unit in TITLES if unit in first["stock"]]
    height = 0.8 / len(contenders)
    size = 2 + 4 * len(units), 1.2 + 0.19 * len(contenders) * len(runs)
    figure = Figure(figsize=size, layout="constrained")
    (panels,) = figure.subplots(1, len(units), sharey=True, squeeze=False)
    for axes, unit in zip(panels, units, strict=True):
        for place, name in enumerate(contenders):
            values = [run[name].get(unit) for run in runs.values()]
            stock = [run["stock"][unit] for run in runs.values()]
            shares = [(value or 0) / whole for value, whole in zip(values, stock, strict=True)]
            rows = [row - 0.4 + (place + 0.5) * height for row in range(len(runs))]
            bars = axes.barh(rows, shares, height, color=COLOURS[name], label=name)
            axes.bar_label(bars, list(map(_label, values)), padding=3, size=8)
        axes.set(title=TITLES[unit], xticks=[], ylim=(len(runs) - 0.5, -0.5))
        axes.set_yticks(range(len(runs)), list(runs))
        axes.margins(x=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(contenders), frameon=False)
    figure.suptitle(f"{results['device']}, torch {results['torch']}. Shorter is better.")
    figure.savefig(path, dpi=100)


def _label(value: float | None) -> str:
    if value is None:
        return "fails"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
