"""Running the code of a notebook or a page in this process, at a small training budget."""

import re
from pathlib import Path
from urllib.parse import unquote

import gymnasium
import matplotlib.pyplot as plt
import pytest

import tfagents_lite as tfl
import tfagents_lite.envs  # registers its ids before any are noted as an example's own

ROOT = Path(__file__).resolve().parent.parent
MAX_STEPS, MAX_EPISODES = 2000, 2
FENCE = re.compile(r"^(?P<indent> *)```(?P<kind>\w*)[^\n]*\n(?P<code>.*?)^ *```", re.M | re.S)


def run_cheaply(blocks, directory):
    """Execute (name, code) pairs in one namespace, and undo what they registered."""
    fit, compare, registered = tfl.Agent.fit, tfl.compare, set(gymnasium.registry)
    solve, trained = tfl.solve, []

    def short_fit(agent, steps=None, **options):
        trained.append(agent)
        return fit(agent, MAX_STEPS if steps is None else min(steps, MAX_STEPS), **options)

    def short_compare(*arguments, **options):
        cheap = {"seeds": 1, "episodes": MAX_EPISODES, "processes": 0, "backend": "process"}
        return compare(*arguments, **{**options, **cheap})

    def short_solve(env, **options):
        return solve(env, **{**options, "minutes": 0.05, "processes": 0})

    namespace = {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(tfl.Agent, "fit", short_fit)
        patch.setattr(tfl, "compare", short_compare)
        patch.setattr(tfl, "solve", short_solve)
        patch.setattr(plt, "show", lambda: None)
        try:
            for name, code in blocks:
                exec(compile(code, name, "exec"), namespace)
        finally:
            for agent in trained:
                agent.close()
            for env_id in set(gymnasium.registry) - registered:
                del gymnasium.registry[env_id]
            plt.close("all")
    return namespace


def broken_links(markdown, path):
    """The relative links in the text of `path` that lead to no file, or to no heading in it."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", markdown))
    broken = []
    for link in re.findall(r"(?:\]\(|(?:src|href)=\")([^)\"\s]+)", prose):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = unquote(link).partition("#")
        target = path.parent / name if name else path
        has_anchor = anchor and target.suffix == ".md"
        if not target.exists() or (has_anchor and anchor not in _anchors(target)):
            broken.append(link)
    return broken


def _anchors(path):
    headings = re.findall(r"^#+ +(.+)", FENCE.sub("", path.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
