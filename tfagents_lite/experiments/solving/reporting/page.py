"""The report of `solve`: one HTML file, with its charts and its film inside."""

from __future__ import annotations

import contextlib
import html
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import metadata

from tfagents_lite._version import __version__
from tfagents_lite.experiments.tables import TextTable
from tfagents_lite.system import files

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 46rem; margin: auto; padding: 1rem;
       color: #1a1a1a; background: white; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem }
.verdict { padding: .75rem 1rem; font-weight: 600; border-left: 5px solid #b00020;
           background: #fdeef0 }
.verdict.good { border-color: #007a4d; background: #e9f7f0 }
.wide { overflow-x: auto } table { border-collapse: collapse; overflow-wrap: normal;
                                   font-size: .9rem }
th, td { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #ddd }
pre { background: #f4f4f4; padding: .75rem; white-space: pre-wrap; font-size: .85rem }
pre.wide { white-space: pre } .caption { color: #555; font-size: .9rem }
svg, img { width: 100%; height: auto; max-width: 34rem; display: block }
"""


def write(path: str | os.PathLike[str], sections: Iterable[Iterable[str]]) -> None:
    text = "\n".join(line for section in sections for line in section)
    with files.replacing(path) as file:
        file.write(text.encode())


def heading(name: str, verdict: str, is_success: bool, headline: str) -> Iterator[str]:
    title = f"A policy for {html.escape(name)}"
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
    yield f'<p class="verdict{" good" * is_success}">{html.escape(verdict)}</p>'
    yield f"<p>{html.escape(headline)}</p>"


def table(title: str, rows: Sequence[Mapping[str, str]], caption: str) -> Iterator[str]:
    if rows:
        yield f'<h2>{title}</h2><div class="wide">{TextTable(rows).html()}</div>'
        yield f'<p class="caption">{html.escape(caption)}</p>'


def paragraph(title: str, text: str) -> Iterator[str]:
    yield f"<h2>{title}</h2><p>{html.escape(text)}</p>"


def items(title: str, texts: Sequence[str]) -> Iterator[str]:
    if texts:
        listed = "".join(f"<li>{html.escape(text)}</li>" for text in texts)
        yield f"<h2>{title}</h2><ul>{listed}</ul>"


def closing(code: str, seconds: float, steps: int | None) -> Iterator[str]:
    yield f"<h2>To make it again</h2><pre>{html.escape(code)}</pre>"
    versions = [f"tfagents_lite {__version__}", f"Python {platform.python_version()}"]
    for package in ("tensorflow", "keras", "gymnasium", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # as under tensorflow-cpu
            versions.append(f"{package} {metadata.version(package)}")
    counted = "" if steps is None else f" and {steps:,} steps"
    yield f"<p>It took {seconds / 60:.1f} minutes{counted}, with {', '.join(versions)}.</p>"
