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
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tfagents_lite._version import __version__
from tfagents_lite.errors import MissingExtraError, import_extra
from tfagents_lite.evidence import significant
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.referee import NAMES
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.experiments.spending import Budget, Overspent, enforced
from tfagents_lite.experiments.tables import Table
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


class Reported(Protocol):
    """What the page shows of a `Solution`."""

    agent: Agent
    task: Task
    name: str
    winner: Candidate
    candidates: list[Candidate]
    scores: dict[str, Evaluation]
    doubt: str
    warnings: list[str]
    budget: Mapping[str, Any]
    seconds: float
    steps: int | None

    @property
    def is_success(self) -> bool: ...
    @property
    def verdict(self) -> str: ...
    @property
    def code(self) -> str: ...
    @property
    def caption(self) -> str: ...
    def rows(self) -> list[dict[str, str]]: ...


def write(solution: Reported, path: str | os.PathLike[str]) -> None:
    text = "\n".join(_sections(solution))
    with files.replacing(path) as file:
        file.write(text.encode())


def _sections(solution: Reported) -> Iterator[str]:
    scores, winner, name = solution.scores, solution.winner, html.escape(solution.name)
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>A policy for {name}</title><style>{STYLE}</style><h1>A policy for {name}</h1>"
    yield f'<p class="verdict{" good" * solution.is_success}">{html.escape(solution.verdict)}</p>'
    yield _table(solution.rows())
    yield f"<p>{solution.caption}</p>"
    if not solution.doubt:
        rival = solution.task.rival
        order = np.argsort(scores[rival].returns, kind="stable")
        places = range(1, len(order) + 1)
        yield "<h2>Episode by episode</h2>"
        returns = {NAMES[k]: (places, scores[k].returns[order]) for k in ("policy", rival)}
        yield _chart(returns, f"episodes, from the worst for {NAMES[rival].lower()}", ".")
    yield "<h2>Candidates</h2>"
    trained = [own for own in solution.candidates if own.steps]
    curves = {own.label: own.curve for own in trained if own.curve[0]}
    yield _chart(curves, "steps of training", ".-")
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


def _candidate(own: Candidate, has_won: bool) -> dict[str, str]:
    is_scored = np.isfinite(own.score)
    score = f"{significant(own.score)} at {own.scored_steps:,} steps" if is_scored else ""
    if 0 < own.excess < np.inf:
        score += ", over its limits"
    label = own.label + " (the winner)" * has_won
    return {"Candidate": label, "Steps": f"{own.steps:,}", "Last trial": score}


def _film(agent: Agent) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with enforced(Budget(seconds=FILM_SECONDS)):
                film = agent.record(Path(folder, "film.gif"), seed=0, max_steps=300)._repr_html_()
        except (Exception, Overspent):  # it cannot draw, lacks the extra, or its simulator is gone
            return
    yield f"<h2>An episode</h2>{film}"


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    return f'<div class="wide">{Table(rows).html()}</div>'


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
