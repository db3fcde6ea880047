"""The plots of an evaluation, drawn from what evaluation.json holds."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from PolypCADLib.research.measures import ALLOWANCES

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # told apart with any colour vision

Curves = Mapping[str, tuple[Mapping[str, Any], float]]
"""By label: a group's FROC figures, and the false marks per scan at the operating point."""


def froc_plot(panels: Mapping[str, Curves]) -> bytes:
    """Steps with their intervals, a dot at the operating point, and the candidate ceiling dotted."""
    figure, row = _figure(len(panels), sharey=True)
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        right = 1.03 * max(ALLOWANCES[-1], *(false_marks for _, false_marks in curves.values()))
        for index, (label, (figures, false_marks)) in enumerate(curves.items()):
            color, curve = _COLORS[index % len(_COLORS)], figures["curve"]
            x, y = [0, *curve["false_marks_per_scan"]], [0, *curve["sensitivity"]]
            axes.step(
                [*x, max(x[-1], right)],
                [*y, y[-1]],
                where="post",
                color=color,
                label=f"{label} (n = {figures['count']})",
            )
            low, high = np.array([[each["low"], each["high"]] for each in figures["sensitivity_at"].values()], float).T
            axes.vlines(np.array(ALLOWANCES) + 0.06 * index, low, high, color=color, alpha=0.35)
            axes.axhline(figures["ceiling"]["value"], color=color, linestyle=":", linewidth=1)
            axes.plot(false_marks, figures["sensitivity"]["value"], "o", color=color)
        axes.set(title=title, xlabel="False marks per scan", xlim=(-0.1, right), ylim=(0, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        for text in axes.legend(loc="lower right", fontsize=8).get_texts():
            text.set_parse_math(False)  # a reader's name may hold a dollar sign
    row[0].set_ylabel("Sensitivity")
    return _png(figure)


def size_plot(true_mm: Sequence[float], measured_mm: Sequence[float], figures: Mapping[str, Any]) -> bytes:
    figure, (scatter, differences) = _figure(2)
    true, measured = np.array(true_mm), np.array(measured_mm)
    dots: dict[str, Any] = {"color": _COLORS[0], "alpha": 0.5, "markersize": 4}
    scatter.plot(true, measured, "o", **dots)
    scatter.axline((true.min(), true.min()), slope=1, color="grey", linewidth=1)
    scatter.set(title="Size", xlabel="True size (mm)", ylabel="Measured size (mm)")
    differences.plot((true + measured) / 2, measured - true, "o", **dots)
    for name, style in (("bias_mm", "-"), ("lower_limit_mm", "--"), ("upper_limit_mm", "--")):
        if (value := figures[name]["value"]) is not None:
            differences.axhline(value, color="grey", linestyle=style, linewidth=1)
    differences.set(title="Bland-Altman", xlabel="Mean of the two (mm)", ylabel="Measured minus true (mm)")
    return _png(figure)


def density_plot(samples: Mapping[str, np.ndarray], quantity: str) -> bytes:
    figure, (axes,) = _figure(1)
    bins = np.histogram_bin_edges(np.concatenate(list(samples.values())), 30).tolist()
    for color, (label, values) in zip(_COLORS, samples.items(), strict=False):
        axes.hist(values, bins, density=True, color=color, alpha=0.5, label=label)
    axes.set(xlabel=quantity, ylabel="Density")
    axes.legend()
    return _png(figure)


def _figure(columns: int, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure((width := 3.9 * columns + 0.3, 3.5))
    figure.subplots_adjust(0.75 / width, 0.14, 1 - 0.1 / width, 0.91, wspace=0.08 if sharey else 0.22)
    row = list(figure.subplots(1, columns, sharey=sharey, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, row


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
