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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.errors import SettingError, TrainingWarning, first_line
from tfagents_lite.settings import checks

_WORDS = {"true": True, "false": False, "none": None, "null": None}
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
    text = text.strip()
    if check is None or accepts(check, (1, 1)):
        return literal(text)
    is_whole = accepts(check, 1000) and not accepts(check, 1000.5)
    if is_whole and re.fullmatch(_THOUSANDS, text):
        return int(re.sub(r"[,'\s]", "", text))
    if is_whole and re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        _warn(f"--{flag}={text} is read as {text[:-4]}. For thousands, leave out the point.")
    if re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)+(e[-+]?\d+)?", text, re.I) and not accepts(
        check, literal(text)
    ):
        raise SettingError(
            f"--{flag} must be one number, and {text} has a comma. Write it as in 1500 or 0.5."
        )
    return literal(text)


def names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def keywords(flag: str, texts: Sequence[str]) -> dict[str, Any]:
    """From uses of a flag that are each a dict, or `name=value` pairs."""
    found = {}
    for text in texts:
        if isinstance(whole := literal(text), dict):
            found.update(whole)
            continue
        for pair in _pairs(text.strip().rstrip(";")):
            name, equals, value = map(str.strip, pair.partition("="))
            if not equals or not name:
                raise SettingError(
                    f"--{flag} takes name=value,name=value or a JSON object; got {text!r}."
                )
            found[name] = _keyword_value(flag, name, value)
    return found


def info_keys(text: str) -> Any:
    """Names, or pairs such as `stockouts=sum`."""
    if "=" in text:
        pairs = (p if "=" in p else f"{p}=last" for p in names(text))
        return keywords("info_keys", list(pairs))
    return names(value) if isinstance(value := literal(text), str) else value


def wrappers(text: str) -> list[Any]:
    """Gymnasium's by name, and others as `module:name`."""
    listed = names(text) if literal(text) else []
    return [imported(name if ":" in name else f"gymnasium.wrappers:{name}") for name in listed]


def policy(text: str) -> Any:
    """A function as `module:name`; "random" and an exported policy's path stay text."""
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
    """Nothing says what type is wanted here, so each doubtful reading is announced."""
    value, plain = literal(text), text.lower().rstrip(",")
    given = f"--{flag}: {name}={text}"
    if re.fullmatch(_THOUSANDS, text):
        if re.search(r"\D0", text) or isinstance(value, str):
            return int(re.sub(r"[,'\s]", "", text))
        _warn(f"{given} is read as the list {value}. Write a number without a comma.")
    elif re.fullmatch(r"[-+]?\d+,\d+", text):
        _warn(f"{given} is read as {value!r}. Write a fraction as 0.5, and a list as [0,5].")
    if value != text:
        return value
    if plain in _WORDS:
        return _WORDS[plain]
    if plain.lstrip("+-") == "inf":
        return -math.inf if plain.startswith("-") else math.inf
    if plain in _ANSWERS:
        _warn(f"""{given} is read as {_ANSWERS[plain]}. For text, write '{name}="{text}"'.""")
        return _ANSWERS[plain]
    if re.match(r"\W*(true|false)\s*([^\w\s./-]|\s\w+\s*:)|[-+.\d]+[&|]\w+=", plain):
        raise SettingError(
            f"{given} is not one value. Write --{flag}=a=false,b=8x8, and text as 'a=\"text\"'."
        )
    if plain in ("f", "n") or re.search(r"^[(\[{]|=|^(true|false|no|off)\s", plain):
        _warn(f"{given} is read as the text {text!r}. Write values as in a=false,b=[1,2].")
    return value


def _warn(text: str) -> None:
    warnings.warn(text, TrainingWarning, stacklevel=2)
