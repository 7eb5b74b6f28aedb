"""Keep the latest figures, and draw the table and the chart of docs/performance.md from them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import msgspec

from .lab import Row

_FILE = Path(__file__).with_name("results.json")
_PAGE = Path(__file__).parent.parent / "docs/performance.md"
_CHART = _PAGE.with_suffix(".svg")
# A comment names the benchmarks of the table that follows it.
_TABLE = re.compile(r"(<!-- ([\w ]+) -->\n)(?:\|.*\n)*")


class Run(msgspec.Struct):
    """One benchmark's figures, and the machine's state as it began."""

    cores: int
    load: float
    rows: list[Row]


def line(row: Row) -> str:
    verdict = "" if row.reach is None else f"  {'within' if row.ratio <= row.reach else 'BEYOND'} {row.reach:g}"
    figures = f"{_amount(row.ours, row.unit)} / {_amount(row.theirs, row.unit)} = {row.ratio:.2f}"
    return f"{row.work}, against {row.against}: {figures}{verdict}{f' ({row.note})' if row.note else ''}"


def save(name: str, run: Run, *, order: Sequence[str]) -> None:
    runs = msgspec.json.decode(_FILE.read_bytes(), type=dict[str, Run]) if _FILE.exists() else {}
    runs[name] = run
    runs = {name: runs[name] for name in order if name in runs}
    _FILE.write_bytes(msgspec.json.format(msgspec.json.encode(runs)) + b"\n")

    def filled(place: re.Match[str]) -> str:
        return place[1] + _table([row for name in place[2].split() if name in runs for row in runs[name].rows])

    _PAGE.write_text(_TABLE.sub(filled, _PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    timed = [row for run in runs.values() for row in run.rows if row.unit == "s" and row.reach and row.reach <= 2]
    _CHART.write_text(_chart(timed), encoding="utf-8")


def _amount(value: float, unit: str) -> str:
    return f"{value:.3g} {unit}" if value < 100 else f"{value:,.0f} {unit}"


def _table(rows: Sequence[Row]) -> str:
    lines = ["| Work | Against | Measured | Ratio | Goal |", "|---|---|---|---|---|"]
    for row in rows:
        goal = "" if row.reach is None else f"≤ {row.reach:g}{'' if row.ratio <= row.reach else ', missed'}"
        work = f"{row.work} ({row.note})" if row.note else row.work
        figures = f"{_amount(row.ours, row.unit)} / {_amount(row.theirs, row.unit)}"
        lines.append(f"| {work} | {row.against} | {figures} | **{row.ratio:.2f}** | {goal} |")
    return "\n".join(lines) + "\n"


def _chart(rows: Sequence[Row]) -> str:
    """A bar for each ratio and a tick at its goal."""
    left, span, step, top = 380, 330, 40, 50
    most = max([2.0, *(row.ratio for row in rows)])
    bottom = top + step * len(rows)

    def x(ratio: float) -> int:
        return left + round(ratio / most * span)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="770" height="{bottom + 34}" font-family="sans-serif" '
        'font-size="13" role="img">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="26" font-size="15" font-weight="bold">'
        "buildkit's time as a share of the other side's (shorter is better; the tick is the goal)</text>",
        f'<path d="M{x(1)} {top - 6}V{bottom}" stroke="#999" stroke-dasharray="3"/>',
        f'<text x="{x(1)}" y="{bottom + 18}" text-anchor="middle" fill="#666">the same time</text>',
    ]
    for number, row in enumerate(rows):
        y, reach = top + step * number, row.reach or 0
        work, against = (escape(text.replace("`", "")) for text in (row.work, row.against))
        parts += [
            f'<text x="{left - 12}" y="{y + 12}" text-anchor="end">{work}</text>',
            f'<text x="{left - 12}" y="{y + 27}" text-anchor="end" font-size="11" fill="#666">against {against}</text>',
            f'<rect x="{left}" y="{y + 4}" width="{x(row.ratio) - left}" height="20" '
            f'fill="{"#2a7ab0" if row.ratio <= reach else "#c8553d"}"/>',
            f'<path d="M{x(reach)} {y}v28" stroke="#222" stroke-width="2"/>',
            f'<text x="{left + span + 16}" y="{y + 19}" font-weight="bold">{row.ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
