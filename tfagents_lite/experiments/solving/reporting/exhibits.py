"""The sections of the report that have pictures, or that play the policy."""

from __future__ import annotations

import html
import io
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfagents_lite.errors import MissingExtraError, first_line, import_extra
from tfagents_lite.evidence import significant, standard_error, supported
from tfagents_lite.experiments.explaining.explain import explain
from tfagents_lite.experiments.running.spending import Budget, Overspent, enforced
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist
from tfagents_lite.experiments.solving.referee import NAMES
from tfagents_lite.experiments.solving.reporting import page
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.recording import record
from tfagents_lite.policies.scores import Evaluation

PLAYING_SECONDS = 60  # for an explanation, and for a film
CHART_INCHES = 4.2, 2.9  # so that its text can be read at a phone's width
MOST_INPUTS = 30

T = TypeVar("T")


def episodes(scores: Mapping[str, Evaluation], own: str, rival: str) -> Iterator[str]:
    def draw(axis: Any) -> None:
        for name in (own, rival):
            returns = np.sort(scores[name].returns)
            shares = 100 * np.arange(len(returns) + 1) / len(returns)
            axis.stairs(returns, shares, baseline=None, label=NAMES[name], linewidth=2)
        axis.xaxis.set_major_formatter("{x:.0f}%")

    yield _chart(draw, "episodes, from each one's worst to its best", "return of an episode")


def race(candidates: Sequence[Candidate], winner: Candidate) -> Iterator[str]:
    def draw(axis: Any) -> None:
        for own in (own for own in candidates if own.curve[0]):
            axis.plot(*own.curve, label=own.label)
        # The first episodes would squeeze all the rest into one line.
        low, high = np.quantile(np.concatenate([own.curve[1] for own in candidates]), [0.1, 1])
        if low < high:
            axis.set_ylim(low - (high - low) / 2, high + (high - low) / 10)
        axis.locator_params(axis="x", nbins=4, integer=True)
        axis.xaxis.set_major_formatter("{x:,.0f}")

    tried = [own for own in candidates if own.steps or np.isfinite(own.score)]
    caption = "The curves are of training, which explores. The trials chose the winner."
    yield from page.table("Candidates", [_candidate(x, x is winner) for x in tried], caption)
    if any(own.curve[0] for own in tried):
        yield _chart(draw, "steps of training", "return of an episode")


def explanation(winner: Finalist, task: Task) -> Iterator[str]:
    subject = winner.base or winner  # a planner would take hours
    options = task.only("env_kwargs", "wrappers", "limits")
    yield "<h2>What it goes by</h2>"
    try:
        found = _playing(lambda: explain(subject.policy, task.env, **options))
    except (Exception, Overspent) as error:
        why = first_line(error) if isinstance(error, Exception) else "it took too long here"
        yield f"<p>There is no explanation from tfl.explain: {html.escape(why)}</p>"
        return
    lead = f"The planner starts from {subject.candidate.label}. " * (subject is not winner)
    yield f"<p>{html.escape(lead)}A field matters if return is lost when it is shuffled.</p>"
    yield _svg(found.plot, "The fields that matter, and the action against them")
    if found.tree and found.tree.score:
        margin = 2 * standard_error(found.score.returns - found.tree.score.returns)
        ours, theirs = (supported(x.mean, margin) for x in (found.tree.score, found.score))
        yield f"<p>This tree imitates it, and earns {ours} where that earns {theirs}.</p>"
        yield f'<pre class="wide">{html.escape(found.tree.code)}</pre>'


def inputs(policy: Any) -> Iterator[str]:
    ranges = [*getattr(policy, "trained_range", {}).items()][:MOST_INPUTS]
    rows = [
        {"Field": name, "From": significant(low), "To": significant(high)}
        for name, (low, high) in ranges
    ]
    caption = (
        "What it saw in training. policy.drift counts the inputs that leave these ranges. One that "
        "is far beyond them and outside its space is refused, as it would be in the wrong units."
    )
    return page.table("Its inputs", rows, caption)


def film(winner: Finalist, task: Task) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "film.gif"), {"seed": 0, "max_steps": 300, **task.making}
        try:
            video = _playing(lambda: record(winner.policy, task.env, path, **options))._repr_html_()
        except (Exception, Overspent):  # it cannot draw, lacks the extra, or its simulator is gone
            return
    yield f"<h2>An episode</h2>{video}"


def _playing(work: Callable[[], T]) -> T:
    with warnings.catch_warnings(), enforced(Budget(seconds=PLAYING_SECONDS)):
        warnings.simplefilter("ignore")
        return work()


def _candidate(own: Candidate, has_won: bool) -> dict[str, str]:
    score = f"{own.score:,.0f}" if abs(own.score) >= 100 else f"{own.score:.3g}"
    score += ", over its limits" * bool(own.excess) + ", out" * own.is_out
    return {
        "Candidate": own.label + " (the winner)" * has_won,
        "Steps": f"{own.steps:,}" if own.agent else "",
        "Last trial": score if np.isfinite(own.score) else "",
    }


def _chart(draw: Callable[[Any], None], across: str, up: str) -> str:
    def figure() -> Any:
        made = import_extra("matplotlib.figure", "plot").Figure(CHART_INCHES, layout="constrained")
        draw(axis := made.add_subplot(xlabel=across, ylabel=up))
        axis.grid(alpha=0.25)
        axis.spines[["top", "right"]].set_visible(False)
        made.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="small")
        return made

    return _svg(figure, f"The {up} over {across}")


def _svg(make: Callable[[], Any], description: str) -> str:
    try:
        figure, text = make(), io.StringIO()
    except MissingExtraError as error:
        return f"<p>No chart: {html.escape(str(error))}</p>"
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    import_extra("matplotlib.pyplot", "plot").close(figure)
    # A page needs no XML prologue and no namespaces.
    svg = re.sub(r' xmlns\S*="[^"]*"', "", text.getvalue().partition("<svg")[2])
    return f'<svg role="img" aria-label="{description}"{svg}'
