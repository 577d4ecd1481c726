"""Turns the entries of a race into a record, and records into a table."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from benchmarks.description import Workload
from benchmarks.race import Entry

Record = dict[str, Any]

_MOST_MEGABYTES = 150
_UNITS = {"cold start": "s", "warm start": "s", "memory": "MB"}
_LINE = "{:<19} {:>12} {:>5} {:>6} {:>12} {:<31} {:>7} {:>7} {}"
HEADING = _LINE.format("row", "briskfit", "peak", "first", "best peer", "", "ratio", "target", "")


def record(workload: Workload, entries: Sequence[Entry], peak: float) -> Record:
    """`peak` is for float32, and a vector holds half as many float64 numbers."""
    ours, *rivals = entries
    peak /= 2 if workload.dtype == "float64" else 1
    unit = _UNITS.get(workload.task, "samples/s")
    result: Record = {
        "name": workload.name,
        "task": workload.task,
        "model": str(workload),
        "weights": workload.weight_count,
        "batch": workload.batch,
        "unit": unit,
        "briskfit": ours.median,
        "first_call_seconds": ours.first_call,
        "entries": [vars(entry) | {"median": entry.median} for entry in entries],
    }
    if unit == "samples/s" and not workload.on_gpu:
        result["share_of_peak"] = ours.median * workload.flops / peak
    if rivals:
        best = (max if unit == "samples/s" else min)(rivals, key=lambda entry: entry.median)
        ratio = ours.median / best.median if unit == "samples/s" else best.median / ours.median
        result |= {"peer": str(best), "peer_figure": best.median, "ratio": ratio}
        if unit != "MB":
            target = workload.target or min(2, 0.8 * peak / (best.median * workload.flops))
            result |= {"target": target, "met": ratio >= target}
    if unit == "MB":
        result |= {"most_megabytes": _MOST_MEGABYTES, "met": ours.median < _MOST_MEGABYTES}
    return result


def _figure(value: float, row: Record) -> str:
    if row["task"] == "predict":
        return f"{row['batch'] / value * 1e6:,.1f} µs"
    return {"s": f"{value:.2f} s", "MB": f"{value:.0f} MB"}.get(row["unit"], f"{value:,.0f}/s")


def line(row: Record) -> str:
    def cell(name: str, form: str) -> str:
        return "" if row.get(name) is None else form.format(row[name])

    return _LINE.format(
        row["name"],
        _figure(row["briskfit"], row),
        cell("share_of_peak", "{:.0%}"),
        cell("first_call_seconds", "{:.2f}s"),
        _figure(row["peer_figure"], row) if "peer" in row else "",
        cell("peer", "{}"),
        cell("ratio", "{:.2f}×"),
        cell("target", "{:.2f}×") or cell("most_megabytes", "<{} MB"),
        "" if row.get("met", True) else "MISSED",
    ).rstrip()


def details(row: Record) -> str:
    """Every set-up's median, and the range of its rounds."""
    lines = []
    for entry in row["entries"]:
        low, high = (_figure(pick(entry["figures"]), row) for pick in (min, max))
        name = f"{entry['library']} {entry['variant']}"
        lines.append(f"    {name:<32} {_figure(entry['median'], row):>12}   ({low}, {high})")
    return "\n".join(lines)


def geometric_mean(rows: Sequence[Record]) -> float | None:
    """Of the training rows' ratios."""
    ratios = [row["ratio"] for row in rows if row["task"] == "train" and "ratio" in row]
    return statistics.geometric_mean(ratios) if ratios else None
