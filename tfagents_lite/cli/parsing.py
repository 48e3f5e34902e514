"""One command's absl flags, kept apart from absl's global ones."""

from __future__ import annotations

import difflib
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfagents_lite.cli import values
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import checks
from tfagents_lite.system.files import local_path


class HelpWanted(Exception):
    """Carries the text to print."""


class CommandLine:
    """Define flags, then `parse`; `line["name"]` is a flag's value."""

    def __init__(self, usage: str, arguments: Sequence[str]) -> None:
        self._usage = usage.strip()
        self._arguments = [_normalized(argument) for argument in _expanded(arguments)]
        self._flags = flags.FlagValues()
        self._checks: dict[str, checks.Check] = {}
        self._paths: list[str] = []
        self._help: list[str] = []
        self.wants_help = bool({"--help", "-h"} & set(self._arguments))

    def text(self, name: str, default: str | None, help: str) -> None:
        flags.DEFINE_string(name, default, help, self._flags)
        self._describe(f"--{name}" + (f"={default}" if default else ""), help)

    def path(self, name: str, default: str | None, help: str) -> None:
        self.text(name, default, help)
        self._paths.append(name)

    def optional_text(self, name: str, help: str) -> None:
        """A text flag that may stand alone, and is then empty."""
        following = [*self._arguments[1:], "--"]
        self._arguments = [
            argument + "=" * (argument == f"--{name}" and after.startswith("--"))
            for argument, after in zip(self._arguments, following, strict=False)
        ]
        self.text(name, None, help)

    def switch(self, name: str, default: bool | None, help: str) -> None:
        flags.DEFINE_boolean(name, default, help, self._flags)
        self._describe(f"--[no]{name}" + (" (on)" if default else ""), help)

    def repeated(self, name: str, help: str) -> None:
        flags.DEFINE_multi_string(name, [], help, self._flags)
        self._describe(f"--{name}", help)

    def value(self, name: str, default: Any, help: str, check: checks.Check) -> None:
        """A flag that is read as a Python literal and then checked."""
        self.text(name, None if default is None else str(default), help)
        self._checks[name] = check

    def heading(self, text: str) -> None:
        self._help.append(f"\n{text}")

    def peek(self, name: str) -> str | None:
        """A text flag's value, while flags that depend on it are still to be defined."""
        early = flags.FlagValues()
        flags.DEFINE_string(name, None, "", early)
        early(["", *self._arguments], known_only=True)
        return early[name].value

    def parse(self, positional: bool = False) -> list[str]:
        """The arguments that are not flags."""
        if self.wants_help:
            self._describe("--flagfile", "a file of more flags; later flags win")
            raise HelpWanted("\n".join([self._usage, "", self._help.pop(), *self._help]))
        try:
            _, *rest = self._flags(["", *self._arguments])
        except flags.UnrecognizedFlagError as error:
            nearest = difflib.get_close_matches(error.flagname, list(self._flags), 1, 0.7)
            advice = f"Did you mean --{nearest[0]}?" if nearest else "--help lists them."
            raise UnknownFlag(error.flagname, advice) from None
        except ValueError as error:
            raise SettingError(f"{error}.") from None
        if rest and not positional:
            raise SettingError(f"Unexpected {rest[0]!r}. Write flags as --name=value.")
        for name in (*self._checks, *self._paths):
            self[name]  # a wrong value is refused now, and not when it comes to be used
        return rest

    def arguments(self, *names: str) -> list[str]:
        """Those of these flags that were given, spelled so that they can be given again."""
        spelled = (self._flags[name].serialize() for name in names if self.given(name))
        return [argument for lines in spelled for argument in lines.splitlines()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._flags)

    def given(self, name: str) -> bool:
        return bool(self._flags[name].present)

    def __getitem__(self, name: str) -> Any:
        value = self._flags[name].value
        if name in self._checks and value is not None:
            check = self._checks[name]
            return checks.checked(f"--{name}", values.read(name, value, check), check)
        if name in self._paths and value:
            local_path(value)
        return value

    def _describe(self, spelling: str, help: str) -> None:
        start = f"  {spelling:<26} "
        self._help.append(
            textwrap.fill(help, 100, initial_indent=start, subsequent_indent=" " * 29)
        )


class UnknownFlag(SettingError):
    def __init__(self, name: str, advice: str) -> None:
        super().__init__(f"No flag --{name}. {advice}")
        self.name = name


def flag_file(arguments: Sequence[str]) -> str:
    """The text of a file from which --flagfile reads these."""
    lines = []
    for name, equals, value in (argument.partition("=") for argument in arguments):
        free = [mark for mark in "\"'" if mark not in value and re.search(r"""[\s"']""", value)]
        lines.append(f"{name}{equals}{value.join(free[:1] * 2) or value}\n")
    return "".join(lines)


def _normalized(argument: str) -> str:
    name, equals, value = argument.partition("=")
    if not name.startswith("--"):
        return argument
    return f"--{re.sub('^no-', 'no', name[2:]).replace('-', '_')}{equals}{value}"


def _expanded(arguments: Sequence[str], within: tuple[Path, ...] = ()) -> Iterator[str]:
    """absl's own reader keeps quotes, comments and byte-order marks as part of a flag."""
    remaining = iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        if not (value := value or next(remaining, "")):
            raise SettingError("--flagfile needs the name of a file.")
        path = local_path(value).resolve()
        if path in within:
            raise SettingError(f"{value} includes itself.")
        yield from _expanded(list(_flags_in(path)), (*within, path))


def _flags_in(path: Path) -> Iterator[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as that.") from None
    for number, line in enumerate(lines, 1):
        for flag in _split_line(line):
            if not (match := re.fullmatch(r"(--?[\w-]+)(?:(?:\s*=\s*|\s+)(.*))?", flag)):
                raise SettingError(f"{path}, line {number}: write --name=value, not {flag!r}.")
            name, value = match.groups()
            yield (
                name if value is None else name + "=" + re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
            )


def _split_line(line: str) -> list[str]:
    """A line's flags, without its comment. Whatever is in quotes stays whole."""
    found: list[str] = []
    for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line):
        if word.startswith(("#", "//")):
            break
        if not found or word.startswith("--"):
            found.append(word)
        elif word != "\\":  # a shell's line continuation
            found[-1] += f" {word}"
    return found
