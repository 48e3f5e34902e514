"""The report of `solve`: one HTML file, with its charts and its film inside."""

from __future__ import annotations

import contextlib
import html
import io
import os
import platform
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite._version import __version__
from tfagents_lite.errors import MissingExtraError, import_extra
from tfagents_lite.evidence import significant
from tfagents_lite.experiments.running.spending import Budget, Overspent, enforced
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.referee import NAMES
from tfagents_lite.experiments.tables import TextTable
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.system import files

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

FILM_SECONDS = 60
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
svg, img { width: 100%; height: auto; max-width: 34rem; display: block }
"""
Lines = Mapping[str, Sequence[Any]]  # by label, the x and the y of its points


def write(path: str | os.PathLike[str], sections: Iterable[Iterable[str]]) -> None:
    text = "\n".join(line for section in sections for line in section)
    with files.replacing(path) as file:
        file.write(text.encode())


def heading(name: str, verdict: str, is_success: bool) -> Iterator[str]:
    title = f"A policy for {html.escape(name)}"
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
    yield f'<p class="verdict{" good" * is_success}">{html.escape(verdict)}</p>'


def scores(rows: Sequence[Mapping[str, str]], caption: str) -> Iterator[str]:
    yield _table(rows)
    yield f"<p>{html.escape(caption)}</p>"


def episodes(played: Mapping[str, Evaluation], rival: str) -> Iterator[str]:
    order = np.argsort(played[rival].returns, kind="stable")
    places = range(1, len(order) + 1)
    returns = {NAMES[name]: (places, played[name].returns[order]) for name in ("policy", rival)}
    yield "<h2>Episode by episode</h2>"
    yield _chart(returns, f"episodes, from the worst for {NAMES[rival].lower()}", ".")


def race(candidates: Sequence[Candidate], winner: Candidate) -> Iterator[str]:
    trained = [own for own in candidates if own.steps]
    curves = {own.label: own.curve for own in trained if own.curve[0]}
    state = "was still improving" if winner.is_improving else "showed no clear gain at the end"
    yield "<h2>Candidates</h2>"
    yield _chart(curves, "steps of training", ".-")
    yield _table([_candidate(own, own is winner) for own in trained])
    yield f"<p>The winner {state}. The curves are of training, which explores.</p>"


def notes(texts: Sequence[str]) -> Iterator[str]:
    if texts:
        items = "".join(f"<li>{html.escape(text)}</li>" for text in texts)
        yield f"<h2>Warnings</h2><ul>{items}</ul>"


def closing(code: str, seconds: float, steps: int | None) -> Iterator[str]:
    yield f"<h2>To train it again</h2><pre>{html.escape(code)}</pre>"
    versions = [f"tfagents_lite {__version__}", f"Python {platform.python_version()}"]
    for package in ("tensorflow", "keras", "gymnasium", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # as under tensorflow-cpu
            versions.append(f"{package} {metadata.version(package)}")
    counted = "" if steps is None else f" and {steps:,} steps"
    yield f"<p>It took {seconds / 60:.1f} minutes{counted}, with {', '.join(versions)}.</p>"


def _candidate(own: Candidate, has_won: bool) -> dict[str, str]:
    is_scored = np.isfinite(own.score)
    score = f"{significant(own.score)} at {own.scored_steps:,} steps" if is_scored else ""
    if 0 < own.excess < np.inf:
        score += ", over its limits"
    label = own.label + " (the winner)" * has_won
    return {"Candidate": label, "Steps": f"{own.steps:,}", "Last trial": score}


def film(agent: Agent) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with enforced(Budget(seconds=FILM_SECONDS)):
                video = agent.record(Path(folder, "film.gif"), seed=0, max_steps=300)._repr_html_()
        except (Exception, Overspent):  # it cannot draw, lacks the extra, or its simulator is gone
            return
    yield f"<h2>An episode</h2>{video}"


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    return f'<div class="wide">{TextTable(rows).html()}</div>'


def _chart(lines: Lines, across: str, style: str) -> str:
    """Returns over `across`, as SVG."""
    if not lines:
        return ""
    try:
        figures = import_extra("matplotlib.figure", "plot")
    except MissingExtraError as error:
        return f"<p>No chart: {html.escape(str(error))}</p>"
    figure, text = figures.Figure((4.8, 3.2), layout="constrained"), io.StringIO()
    axis = figure.add_subplot(xlabel=across, ylabel="return")
    for label, (x, y) in lines.items():
        axis.plot(x, y, style, ms=3, alpha=0.8, label=label)
    axis.locator_params(axis="x", nbins=4, integer=True)
    axis.xaxis.set_major_formatter("{x:,.0f}")
    axis.grid(alpha=0.25)
    axis.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    # A page needs no XML prologue and no namespaces.
    svg = re.sub(r' xmlns\S*="[^"]*"', "", text.getvalue().partition("<svg")[2])
    return f'<svg role="img" aria-label="Returns over {across}"{svg}'
