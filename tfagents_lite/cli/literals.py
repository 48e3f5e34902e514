"""Values and `name=value` pairs, where nothing says which type is wanted."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

from tfagents_lite.cli import pasted
from tfagents_lite.errors import SettingError, TrainingWarning

_WORDS = {
    "true": True,
    "false": False,
    "none": None,
    "null": None,
    "inf": math.inf,
    "+inf": math.inf,
    "-inf": -math.inf,
}
_ANSWERS = {"yes": True, "on": True, "no": False, "off": False}
THOUSANDS = r"[-+]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d+)?"
# Quoted text, a bracket, or what stands between a value and the next name=.
_PIECES = r"""(?<!\w)(?:"[^"]*"|'[^']*')|([(\[{])|([)\]}])|([,;\s]+(?=[\w/.:-]+\s*=))"""


def literal(text: str) -> Any:
    """A number, list or dict as Python or JSON spell it, true, false or none; else the text."""
    text = pasted.plain(text)
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (ast.literal_eval, json.loads):
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError):
            continue
        refuse_separators(text)
        return value
    return text


def refuse_separators(text: str) -> None:
    """In a list, 1,000 would be two numbers."""
    if re.search(r"\d,0\d\d(?!\d)", re.sub(pasted.QUOTED, "", text)):
        raise SettingError(f"{text} is ambiguous. Write numbers without commas, as 1500 or 0.5.")


def pairs(flag: str, text: str) -> Iterator[tuple[str, str]]:
    """Each name with its value's text, from `name=value` or `name:value`."""
    for quoted in re.findall(rf"[=:]\s*({pasted.CURLY})", text):
        if not isinstance(literal(quoted[1:-1]), str):  # a shell would have taken straight ones off
            raise SettingError(f"--{flag}: {quoted} could be text or not. Drop the curly quotes.")
    typed = pasted.plain(text).rstrip(";,")
    typed = typed if "=" in typed else re.sub(r"((?:^|[,;\s])[\w/.-]+\s*):", r"\1=", typed)
    for pair in _split_pairs(typed):
        name, equals, value = map(str.strip, pair.partition("="))
        if not equals or not re.fullmatch(r"""[^"']+""", name):
            raise SettingError(
                f"--{flag} takes name=value,name=value or a JSON object; got {text!r}."
            )
        yield name, value


def keyword_value(flag: str, name: str, text: str) -> Any:
    """Nothing says what type is wanted here, so a doubtful reading is announced."""
    if is_grouped(text):
        return ungrouped(text)
    value, given = literal(text), f"--{flag}: {name}={text}"
    is_text = value == text
    if is_text and re.search(r"^[(\[{“”„«‘’]|=|^\W*(true|false)[^\w./-]", text, re.I):
        raise SettingError(
            f"{given} is not one value. Write --{flag}=a=false,b=8x8, and text as 'a=\"text\"'."
        )
    if (is_text or not isinstance(value, str)) and pasted.is_dressed_number(text):
        raise SettingError(
            f"{given} is no plain number. Write 1500 or 0.05, and text as 'a=\"text\"'."
        )
    if text.lower() in _ANSWERS or re.fullmatch(rf"{THOUSANDS}|[-+]?\d+,\d+|[fn]", text, re.I):
        value = _ANSWERS.get(text.lower(), value)
        advice = 'Plain forms are false, 1500, 0.5, [0,5] and "text"'
        warnings.warn(f"{given} is read as {value!r}. {advice}.", TrainingWarning, stacklevel=2)
    return value


def is_grouped(text: str) -> bool:
    """Whether it can only be one number, with separators between its thousands."""
    return bool(re.fullmatch(THOUSANDS, text) and re.search(r"[' ]|,0", text))


def _split_pairs(text: str) -> Iterator[str]:
    start = depth = 0
    for piece in re.finditer(_PIECES, text):
        opens, closes, gap = piece.groups()
        depth += bool(opens) - bool(closes)
        if gap and depth <= 0:
            yield text[start : piece.start()]
            start = piece.end()
    yield text[start:]


def ungrouped(text: str) -> Any:
    return json.loads(re.sub("[,' +]", "", text))
