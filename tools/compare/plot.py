"""Draws the speeds of the main work."""

import importlib
from pathlib import Path
from typing import Any

from results import LIMITS, Figure, Results

PANELS = {"restore": "Restore", "store": "Store"}
CAIRN_COLOUR, PEER_COLOUR, LIMIT_COLOUR = "#1f6fb2", "#8c8c8c", "#dcdcdc"


def colour_of(figure: Figure) -> str:
    if figure.who.startswith("Cairn"):
        return CAIRN_COLOUR
    return LIMIT_COLOUR if figure.who in LIMITS else PEER_COLOUR


def draw_panel(axes: Any, title: str, figures: list[Figure]) -> None:
    ranges = [
        [one.median - one.least for one in figures],
        [one.most - one.median for one in figures],
    ]
    bars = axes.barh(
        [f"limit: {one.who}" if one.who in LIMITS else one.who for one in figures],
        [one.median for one in figures],
        xerr=ranges,
        color=[colour_of(one) for one in figures],
        error_kw={"linewidth": 0.8},
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(title=title, xlabel="GB/s: median and range")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: Results, path: Path) -> None:
    # Late, so that the tables need no matplotlib.
    canvas = importlib.import_module("matplotlib.figure").Figure((9, 3.8), layout="constrained")
    order = [one.who for one in sorted(results.contenders("restore"), key=lambda one: one.median)]
    panels = canvas.subplots(1, len(PANELS), sharex=True, sharey=True)
    for axes, (work, title) in zip(panels, PANELS.items(), strict=True):
        figures = sorted(results.contenders(work), key=lambda one: order.index(one.who))
        draw_panel(axes, f"{title} a 32K-token prefix", figures)
    canvas.savefig(path, dpi=110)
