"""From a flag's text, as people type it, to its value."""

from __future__ import annotations

import ast
import contextlib
import importlib
import json
import math
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.errors import SettingError, TrainingWarning, first_line
from tfagents_lite.settings import checks
from tfagents_lite.system.files import local_path

_WORDS = {
    "true": True,
    "false": False,
    "none": None,
    "null": None,
    "inf": math.inf,
    "-inf": -math.inf,
}
CASES = "reset's options for each scored episode: a JSON list or .json file, or day=3 repeatedly"
_ANSWERS = {"yes": True, "on": True, "no": False, "off": False}
_THOUSANDS = r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+"
# Quoted text, a bracket, or what stands between a value and the next name=.
_PIECES = r"""(?<!\w)(?:"[^"]*"|'[^']*')|([(\[{])|([)\]}])|([,;\s]+(?=[\w/.:-]+\s*=))"""


def literal(text: str) -> Any:
    """A number, list or dict as Python or JSON spell it, true, false or none; else the text."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (ast.literal_eval, json.loads):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def accepts(check: checks.Check, value: Any) -> bool:
    try:
        check(value)
    except (checks.Wanted, ValueError, TypeError):
        return False
    return True


def read(flag: str, text: str, check: checks.Check | None) -> Any:
    """A literal, but where the flag takes one number, a comma does not make a list."""
    text, value = text.strip(), literal(text)
    if check is None or accepts(check, (1, 1)):
        return value
    is_whole = accepts(check, 1000) and not accepts(check, 1000.5)
    if is_whole and re.fullmatch(_THOUSANDS, text):
        return int(re.sub(r"[,'\s]", "", text))
    has_comma = re.search(r"^[-+\d.]+,\d", text) and not accepts(check, value)
    if has_comma or (is_whole and re.fullmatch(r"[1-9]\d{0,2}\.000", text)):
        raise SettingError(f"--{flag}={text} is ambiguous. Write one number, as in 1500 or 0.5.")
    return value


def names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def keywords(flag: str, texts: Sequence[str]) -> dict[str, Any]:
    """From uses of a flag that are each a dict, or pairs as `name=value` or `name:value`."""
    found = {}
    for text in texts:
        if isinstance(whole := literal(text), dict | None):
            found.update(whole or {})
            continue
        plain = text if "=" in text else re.sub(r"((?:^|[,;\s])[\w/.-]+\s*):", r"\1=", text)
        for pair in _pairs(plain.strip().rstrip(";,")):
            name, equals, value = map(str.strip, pair.partition("="))
            if not equals or not name:
                raise SettingError(
                    f"--{flag} takes name=value,name=value or a JSON object; got {text!r}."
                )
            found[name] = _keyword_value(flag, name, value)
    return found


def cases(texts: Sequence[str]) -> list[Any]:
    """From uses of a flag that are each a list, a JSON file that holds one, or a single case."""
    found: list[Any] = []
    for text in texts:
        value = literal(text)
        if isinstance(value, str) and text.lower().endswith(".json") and "=" not in text:
            try:
                value = json.loads(local_path(text).read_bytes())
            except ValueError as error:
                raise SettingError(f"--cases: {text} is not JSON ({error}).") from None
            value = value if isinstance(value, list) else [value]
        found += value if isinstance(value, list | tuple) else [keywords("cases", [text])]
    return found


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


def _pairs(text: str) -> Iterator[str]:
    start = depth = 0
    for piece in re.finditer(_PIECES, text):
        opens, closes, gap = piece.groups()
        depth += bool(opens) - bool(closes)
        if gap and depth <= 0:
            yield text[start : piece.start()]
            start = piece.end()
    yield text[start:]


def _keyword_value(flag: str, name: str, text: str) -> Any:
    """Nothing says what type is wanted here, so a doubtful reading is announced."""
    value, given = literal(text), f"--{flag}: {name}={text}"
    if value == text and re.search(r"^[(\[{]|=|^\W*(true|false)[^\w./-]", text, re.I):
        raise SettingError(
            f"{given} is not one value. Write --{flag}=a=false,b=8x8, and text as 'a=\"text\"'."
        )
    if re.fullmatch(_THOUSANDS, text) and (value == text or re.search(r"\D0", text)):
        return int(re.sub(r"[,'\s]", "", text))
    if text.lower() in _ANSWERS or re.fullmatch(rf"{_THOUSANDS}|[-+]?\d+,\d+|[fn]", text, re.I):
        value = _ANSWERS.get(text.lower(), value)
        advice = 'Plain forms are false, 1500, 0.5, [0,5] and "text"'
        warnings.warn(f"{given} is read as {value!r}. {advice}.", TrainingWarning, stacklevel=2)
    return value
