"""One command's absl flags, kept apart from absl's global ones."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfagents_lite.cli import pasted, values
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import checks
from tfagents_lite.system.files import local_path

_WORD = r"""(?:"[^"]*"|'[^']*'|\S)+"""


class HelpWanted(Exception):
    """Carries the text to print."""


class CommandLine:
    """Define flags, then `parse`; `line["name"]` is a flag's value."""

    def __init__(self, usage: str, arguments: Sequence[str]) -> None:
        self._usage, self.heading = usage, "Flags"
        self.words = list(_expanded(arguments))
        self.wants_help = bool({"--help", "-h"} & set(self.words))
        self._flags, self._readers = flags.FlagValues(), dict[str, Callable[[Any], Any]]()
        self.text("flagfile", None, "a file of more flags; later flags win")

    def text(self, name: str, default: Any, help: str, read: Callable[[str], Any] = str) -> None:
        default, self._readers[name] = None if default is None else str(default), read
        flags.DEFINE_string(name, default, help, self._flags, module_name=self.heading)

    def value(self, name: str, default: Any, help: str, check: checks.Check) -> None:
        """A flag that is read as a Python literal and then checked."""

        def read(text: str) -> Any:
            return checks.checked(f"--{name}", values.read(name, text, check), check)

        self.text(name, default, help, read)

    def switch(self, name: str, default: bool | None, help: str) -> None:
        flags.DEFINE_boolean(name, default, help, self._flags, module_name=self.heading)

    def repeated(self, name: str, help: str, read: Callable[[Any], Any] | None = None) -> None:
        """A flag that may be given several times; by default, of `name=value` pairs."""
        self._readers[name] = read or (lambda texts: values.keywords(name, texts))
        flags.DEFINE_multi_string(name, None, help, self._flags, module_name=self.heading)

    def keywords_of(self, function: Callable[..., Any], names: str) -> list[str]:
        """Flags for these switches and numbers of a function, from its signature and docstring."""
        entries = re.findall(r"^ {4}(\w+): (.+(?:\n {8}.+)*)", inspect.getdoc(function) or "", re.M)
        for name in names.split():
            parameter = inspect.signature(function).parameters[name]
            help = " ".join(dict(entries).get(name, "").split())
            if parameter.annotation == "bool":
                self.switch(name, parameter.default, help)
            else:
                check = checks.integer(0) if "int" in parameter.annotation else checks.number()
                self.value(name, parameter.default, help, check)
        return names.split()

    def peek(self, name: str) -> str | None:
        """A text flag's value, while flags that depend on it are still to be defined."""
        early = flags.FlagValues()
        flags.DEFINE_string(name, None, "", early)
        early(["", *self.words], known_only=True)
        return early[name].value

    def parse(self, positional: bool = False) -> list[str]:
        """The arguments that are not flags."""
        if self.wants_help:
            raise HelpWanted(self._usage + self._flags.get_help(include_special_flags=False))
        try:
            _, *rest = self._flags(["", *self.words])
        except ValueError as error:
            raise SettingError(f"{error}.") from None
        if rest and not positional:
            raise SettingError(f"Unexpected {rest[0]!r}. Write flags as --name=value.")
        self._values = self._flags.flag_values_dict()
        given = (name for name in self._readers if self._values[name] is not None)
        self._values |= {name: self._readers[name](self._values[name]) for name in given}
        return rest

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these flags that were given."""
        return {name: self[name] for name in names if self._flags[name].present}

    def spelled(self, *names: str) -> list[str]:
        """Those of these flags that were given, so that they can be given again."""
        return [one for n in self.given(*names) for one in self._flags[n].serialize().splitlines()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._flags)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]


def flag_file(arguments: Sequence[str]) -> str:
    """The text of a file from which --flagfile reads these."""
    lines = []
    for name, equals, value in (argument.partition("=") for argument in arguments):
        free = [mark for mark in "\"'" if mark not in value and re.search(r"""[\s"']""", value)]
        lines.append(f"{name}{equals}{value.join(free[:1] * 2) or value}\n")
    return "".join(lines)


def _expanded(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """absl's own reader keeps quotes, comments and byte-order marks as part of a flag."""
    remaining = (word for argument in arguments for word in pasted.words(argument))
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name.startswith("--"):
            name = "--" + re.sub("^no-", "no", name[2:]).replace("-", "_")
        if name not in ("--flagfile", "-flagfile"):
            yield name + equals + value
        elif (path := local_path(value or next(remaining, "")).resolve()) in within:
            raise SettingError(f"{path} includes itself.")
        else:
            yield from _expanded(list(_flags_in(path)), (*within, path))


def _flags_in(path: Path) -> Iterator[str]:
    """Unlike a shell's words, these keep the quotes of JSON and the backslashes of Windows."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as that.") from None
    for number, line in enumerate(lines, 1):
        for flag in re.findall(
            rf"(?:#|//).*|\\\s*$|({_WORD}(?:\s+(?!--|#|//|\\\s*$){_WORD})*)", line
        ):
            if match := re.fullmatch(r"""(--?[\w-]+)(?:(?:\s*=\s*|\s+)(["']?)(.*)\2)?""", flag):
                yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
            elif flag:
                raise SettingError(f"{path}, line {number}: write --name=value, not {flag!r}.")
