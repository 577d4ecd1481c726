"""Draws the training rows of `python -m benchmarks --json` as a chart of ratios."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files of JSON")
    parser.add_argument("--out", type=Path, required=True, help="the picture to write")
    options = parser.parse_args(arguments)
    rows = [row for path in options.results for row in json.loads(path.read_text())["rows"]]
    rows = [row for row in rows if row["task"] == "train" and "ratio" in row]
    rows.sort(key=lambda row: row["ratio"])

    figure = Figure(figsize=(7, 1 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if row["met"] else "tab:orange" for row in rows]
    bars = axes.barh([row["name"] for row in rows], [row["ratio"] for row in rows], color=colours)
    labels = [f"{row['ratio']:.1f}×, {row['share_of_peak']:.0%} of peak" for row in rows]
    axes.bar_label(bars, labels, padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("training speed, as a multiple of the fastest peer's (orange: under target)")
    axes.tick_params(axis="y", labelsize=7)
    axes.margins(x=0.25, y=0.01)
    figure.savefig(options.out, dpi=110)
    return 0
