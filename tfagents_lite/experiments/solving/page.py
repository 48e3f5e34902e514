"""The report of `solve`: one HTML file, with its charts and its film inside."""

from __future__ import annotations

import contextlib
import html
import os
import platform
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite._version import __version__
from tfagents_lite.errors import Error
from tfagents_lite.reporting.progress import significant
from tfagents_lite.system import files

NAMES = {"policy": "The policy", "baseline": "The baseline", "random": "Random play"}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: auto; padding: 1rem;
       color: #1a1a1a; background: white; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.verdict { padding: .75rem 1rem; font-weight: 600; border-left: 5px solid #b00020;
           background: #fdeef0 }
.verdict.good { border-color: #007a4d; background: #e9f7f0 }
.wide { overflow-x: auto } table { border-collapse: collapse; overflow-wrap: normal }
th, td { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #ddd }
pre { background: #f4f4f4; padding: .75rem; white-space: pre-wrap }
svg, img { width: 100%; max-width: 34rem; display: block } svg text { font-size: 11px; fill: #444 }
.key span { display: inline-block; margin-right: 1rem }
"""
Series = Mapping[str, Sequence[Any]]  # by label, the x and the y of its points


def write(solution: Any, path: str | os.PathLike[str]) -> None:
    text = "\n".join(_sections(solution))
    with files.replacing(path) as file:
        file.write(text.encode())


def _sections(solution: Any) -> Iterator[str]:
    scores, winner, name = solution.scores, solution.winner, html.escape(solution.name)
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>A policy for {name}</title><style>{STYLE}</style><h1>A policy for {name}</h1>"
    yield f'<p class="verdict{" good" * solution.is_success}">{html.escape(solution.verdict)}</p>'
    yield _table(solution.rows())
    count = len(scores["policy"].returns)
    yield f"<p>Means of {count} episodes that took no part in choosing it, with 95% intervals.</p>"
    rival = "baseline" if "baseline" in scores else "random"
    order = np.argsort(scores[rival].returns, kind="stable")
    yield "<h2>Episode by episode</h2>"
    returns = {NAMES[k]: (range(1, count + 1), scores[k].returns[order]) for k in ("policy", rival)}
    yield _chart(returns, f"episodes, from the worst for {NAMES[rival].lower()}", dots=True)
    yield "<h2>Candidates</h2>"
    trained = [own for own in solution.candidates if own.steps]
    yield _chart({own.label: own.curve for own in trained if own.curve[0]}, "steps of training")
    yield _table([_candidate(own, own is winner) for own in trained])
    state = "was still improving" if winner.is_improving else "showed no clear gain at the end"
    yield f"<p>The winner {state}. The curves are of training, which explores.</p>"
    if solution.warnings:
        items = "".join(f"<li>{html.escape(text)}</li>" for text in solution.warnings)
        yield f"<h2>Warnings</h2><ul>{items}</ul>"
    if not solution.budget["steps"]:  # which a film would pass
        yield from _film(solution.agent)
    yield f"<h2>To train it again</h2><pre>{html.escape(solution.code)}</pre>"
    versions = [f"tfagents_lite {__version__}", f"Python {platform.python_version()}"]
    for package in ("tensorflow", "keras", "gymnasium", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # as under tensorflow-cpu
            versions.append(f"{package} {metadata.version(package)}")
    steps = "" if solution.steps is None else f" and {solution.steps:,} steps"
    yield f"<p>It took {solution.seconds / 60:.1f} minutes{steps}, with {', '.join(versions)}.</p>"


def _candidate(own: Any, has_won: bool) -> dict[str, str]:
    score = significant(own.score) if np.isfinite(own.score) else ""
    if 0 < own.excess < np.inf:
        score += ", over its limits"
    label = own.label + " (the winner)" * has_won
    return {"Candidate": label, "Steps": f"{own.steps:,}", "Last trial": score}


def _film(agent: Any) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            film = agent.record(Path(folder, "film.gif"), seed=0, max_steps=300)._repr_html_()
        except Error:  # it cannot draw, or the extra is missing
            return
    yield f"<h2>An episode</h2>{film}"


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    def line(tag: str, cells: Any) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    lines = [line("th", row) for row in rows[:1]] + [line("td", row.values()) for row in rows]
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def _chart(series: Series, across: str, dots: bool = False) -> str:
    """Returns over `across`, as SVG."""
    if not series:
        return ""
    xs, ys = (np.concatenate([own[axis] for own in series.values()]) for axis in (0, 1))
    # A few very bad first episodes would flatten all the rest.
    low, high = ys.min() if dots else np.quantile(ys, 0.03, method="lower"), ys.max()
    marks, keys = [], []
    for share in (0, 0.5, 1):
        y, value = 180 - 170 * share, significant(float(low + share * (high - low)))
        marks.append(f'<path d="M58 {y}H355" stroke="#ddd"/>')
        marks.append(f'<text x="54" y="{y + 4}" text-anchor="end">{value}</text>')
    marks.append(f'<text x="355" y="195" text-anchor="end">{xs.max():,.0f}</text>')
    marks.append(
        f'<text x="58" y="195">0</text><text x="205" y="210" text-anchor="middle">{across}</text>'
    )
    for colour, (label, (x, y)) in zip(COLOURS, series.items(), strict=False):
        heights = (np.maximum(y, low) - low) / (high - low or 1)
        places = zip(58 + 295 * np.array(x) / xs.max(), 180 - 170 * heights, strict=True)
        points = [f"{a:.1f} {b:.1f}" for a, b in places]
        path = "".join(f"M{point}h0" for point in points) if dots else f"M{'L'.join(points)}h0"
        pen = f'stroke="{colour}" stroke-width="{3.5 if dots else 1.5}" stroke-linecap="round"'
        marks.append(f'<path d="{path}" fill="none" opacity=".8" {pen}/>')
        keys.append(f'<span><b style="color:{colour}">●</b> {html.escape(label)}</span>')
    frame = f'viewBox="0 0 360 215" role="img" aria-label="Returns over {across}"'
    return f'<svg {frame}>{"".join(marks)}</svg><p class="key">{"".join(keys)}</p>'
