"""Text from a document, whose quotes, dashes and spaces only look like a keyboard's."""

from __future__ import annotations

import json
import re
import unicodedata

from tfagents_lite.errors import SettingError

_DOUBLE, _SINGLE = "“”„«»", "‘’‚‹›"
_DASHES = "\u2012\u2013\u2014\u2015\u2212\ufe63"
_SPACES = "\u00a0\u2000-\u200a\u202f\u205f\u3000"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# An apostrophe before a letter or digit closes nothing.
CURLY = (
    rf"[{_DOUBLE}][^{_DOUBLE}]*[{_DOUBLE}]"
    rf"|[{_SINGLE}](?:[^{_SINGLE}]|’(?=\w))*[{_SINGLE}](?!\w)"
)
QUOTED = rf"""(?<!\w)(?:"(?:[^"\\]|\\.)*"|'[^']*'|{CURLY})"""


def words(argument: str) -> list[str]:
    """An argument as the shell would have passed it on, had it been typed."""
    found = []
    for word in re.split(rf"[{_SPACES}]+(?=(?:--|[{_DASHES}])[a-z])", _INVISIBLE.sub("", argument)):
        word = re.sub(rf"^-?[{_DASHES}]+-?(?=[a-z])", "--", word.strip("\u00a0"))
        flag, value = re.split(r"(?<==)", word, maxsplit=1) if _has_value(word) else ("", word)
        if re.match(f"[{_DOUBLE}{_SINGLE}]", value) and not re.match(CURLY, value):
            raise SettingError(
                f"{word} opens a curly quote, which the shell does not know. Type straight quotes."
            )
        found.append(flag + unquoted(value))
    return found


def unquoted(text: str) -> str:
    """Without the curly quotes around the whole of it."""
    return text[1:-1] if re.fullmatch(CURLY, text) else text


def plain(text: str) -> str:
    """With a keyboard's quotes, signs and spaces. What is quoted, and letters, stay as they are."""
    pieces = re.split(f"({QUOTED})", text)
    pieces[::2] = map(_typed, pieces[::2])
    pieces[1::2] = map(_straight, pieces[1::2])
    return "".join(pieces).strip()


def is_dressed_number(text: str) -> bool:
    """Whether it is a number as only a reader takes it: 5%, $12, 1.234,5, 10^6 or ½."""
    marks = set(text) - set("0123456789+-.,'() ")
    if not any(map(str.isnumeric, text)) or not all(map(_is_numeric_mark, marks)):
        return False
    return bool(marks or re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(\.\d{3}|,\d+)", text))


def _is_numeric_mark(mark: str) -> bool:
    return mark in "%‰^×·⁻⁺" or unicodedata.category(mark) in ("Sc", "No")


def _has_value(word: str) -> bool:
    return word.startswith("-") and "=" in word


def _typed(text: str) -> str:
    text = re.sub("[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    text = re.sub(f"[{_SPACES}]", " ", _INVISIBLE.sub("", text))
    text = re.sub("[\u2010\u2011]", "-", text).replace("∞", "inf")
    text = re.sub(rf"(?:(?<!\w)|(?<=\d[eE]))[{_DASHES}] ?(?=[\d.]|inf)", "-", text)
    return re.sub(r"(?<=\d)’(?=\d{3})", "'", text)


def _straight(quoted: str) -> str:
    return quoted if quoted[0] in "\"'" else json.dumps(quoted[1:-1], ensure_ascii=False)
