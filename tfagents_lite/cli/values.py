"""From a flag's text, as people type it, to its value."""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.cli import literals, pasted, tables
from tfagents_lite.cli.literals import literal
from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.settings import checks
from tfagents_lite.system.files import local_path

CASES = "reset's options for each scored episode: day=3,day=4, a JSON list, or a .csv or .json file"


def accepts(check: checks.Check, value: Any) -> bool:
    try:
        check(value)
    except (checks.Wanted, ValueError, TypeError):
        return False
    return True


def read(flag: str, text: str, check: checks.Check | None) -> Any:
    """A literal, but where the flag takes one number, a comma does not make a list."""
    text = pasted.plain(text)
    if ":" in text:  # a schedule
        literals.refuse_separators(text)
    if check is None or accepts(check, (1, 1)):
        return literal(text)
    is_whole = accepts(check, 1000) and not accepts(check, 1000.5)
    if re.fullmatch(literals.THOUSANDS, text) and (is_whole or "," not in text):
        return literals.ungrouped(text)
    value = literal(text)
    has_comma = re.search(r"^[-+\d.]+,\d", text) and not accepts(check, value)
    if has_comma or (is_whole and re.fullmatch(r"[1-9]\d{0,2}\.000", text)):
        raise SettingError(f"--{flag}={text} is ambiguous. Write one number, as in 1500 or 0.5.")
    return value


def names(text: str | None) -> list[str]:
    return [pasted.unquoted(name.strip()) for name in (text or "").split(",") if name.strip()]


def keywords(flag: str, texts: Sequence[str]) -> dict[str, Any]:
    """From uses of a flag that are each a dict, or pairs as `name=value`. A later use wins."""
    found = {}
    for text in texts:
        if isinstance(whole := literal(text), dict | None):
            found.update(whole or {})
            continue
        own = {}
        for name, value in literals.pairs(flag, text):
            if name in own:
                raise SettingError(f"--{flag}={text} gives {name} twice.")
            own[name] = literals.keyword_value(flag, name, value)
        found.update(own)
    return found


def cases(texts: Sequence[str]) -> list[Any]:
    """From uses of a flag that are each a file, a list, or `name=value` pairs."""
    return [case for text in texts for case in _cases_in(text.strip())]


def per_name(flag: str, read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Reads `name=value` pairs, or else one value for all."""
    return lambda text: keywords(flag, [text]) if "=" in text else read(text)


def info_keys(text: str) -> Any:
    """Names, or pairs such as `stockouts=sum`."""
    if "=" in text:
        return keywords("info_keys", [p if "=" in p else f"{p}=last" for p in names(text)])
    return names(value) if isinstance(value := literal(text), str) else value


def wrappers(text: str) -> list[Any]:
    """Gymnasium's by name, and others as `module:name`."""
    listed = names(text) if literal(text) else []
    return [imported(name if ":" in name else f"gymnasium.wrappers:{name}") for name in listed]


def named(text: str) -> Any:
    """What `module:name` names. Other text, such as a built-in name or a path, stays text."""
    return imported(text) if re.search(r"..:\w+$", text) else text


def imported(text: str) -> Any:
    """The object that `module:name` or `file.py:name` names."""
    module, _, name = text.rpartition(":")
    if module.endswith(".py") and (path := Path(module).expanduser()).is_file():
        sys.path.append(str(path.resolve().parent))
        module = path.stem
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SettingError(f"Cannot import {text!r} as module:name: {first_line(error)}") from error


def _cases_in(text: str) -> Sequence[Any]:
    suffix = text.lower().rpartition(".")[2]
    if "=" not in text or (suffix in ("csv", "tsv", "json") and local_path(text).is_file()):
        if suffix in ("csv", "tsv"):
            return tables.records(local_path(text))
        if suffix == "json":
            return _cases_of_json(text)
        if suffix in ("xlsx", "xls", "ods"):
            raise SettingError(f"--cases cannot read {text}. Save it as CSV.")
    if isinstance(whole := literal(text), list | tuple):
        return whole
    return [whole or {}] if isinstance(whole, dict | None) else _cases_of_pairs(text)


def _cases_of_json(path: str) -> list[Any]:
    try:
        found = json.loads(local_path(path).read_bytes())
    except ValueError as error:
        raise SettingError(f"--cases: {path} is not JSON ({error}).") from None
    return found if isinstance(found, list) else [found]


def _cases_of_pairs(text: str) -> list[dict[str, Any]]:
    """A name that comes again starts the next case."""
    cases: list[dict[str, Any]] = [{}]
    for name, spelled in literals.pairs("cases", text):
        if name in cases[-1]:
            cases.append({})
        if "," in spelled and spelled[0] not in "([{\"'" and not literals.is_grouped(spelled):
            raise SettingError(
                f"--cases: {name}={spelled} could be one case or several. Write {name}=3,{name}=4 "
                f"for two, {name}=[3,4] for a list, and numbers as 1500 or 0.5."
            )
        cases[-1][name] = literals.keyword_value("cases", name, spelled)
    if any(case.keys() != cases[0].keys() for case in cases):
        raise SettingError(
            f"--cases={text} does not show where a case ends. Give each the same names, as in "
            "day=3,shop=1,day=4,shop=1, or a --cases of its own."
        )
    return cases
