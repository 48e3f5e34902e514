"""The text of the user's classes and functions, read from their files or a notebook's cells."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
import types
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.ClassDef | ast.Lambda


def is_users(module: str | None) -> bool:
    """Whether a module is neither Python's, nor ours, nor installed."""
    if (module or "").partition(".")[0] in {"tfagents_lite", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not re.search("(site|dist)-packages", file)


def source_of(code: type | types.FunctionType) -> list[str]:
    """Its definition, and the statements of the same file that define what that names, and so on.

    The rest of a file does not count, as it may be the very script that asks for more seeds.
    A module of the user's that they import counts whole. Comments and layout never count.
    """
    members = vars(code).values() if isinstance(code, type) else [code]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    own = [f.__code__ for f in functions if f.__module__ == code.__module__]
    file = own[0].co_filename if own else _file_of(code.__module__)
    tree = _parsed(file)
    found: list[ast.AST] = [
        node
        for node in ast.walk(tree)
        if isinstance(node, Definition)
        and getattr(node, "name", "<lambda>") == code.__name__
        and (not own or _first_line(node) <= own[0].co_firstlineno <= (node.end_lineno or 0))
    ]
    texts = []
    for node in found:  # which grows
        texts.append(ast.unparse(node))
        named = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        for statement in tree.body:
            if statement not in found and not named.isdisjoint(_bound(statement)):
                found.append(statement)
            modules = (module for name, module in _imported(statement) if name in named)
            texts += [ast.unparse(_parsed(_file_of(one))) for one in filter(is_users, modules)]
    return sorted({*texts})


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def _imported(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Each name that it imports, with the module that holds its code."""
    if isinstance(statement, ast.Import):
        yield from ((a.asname or a.name.partition(".")[0], a.name) for a in statement.names)
    elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
        for alias in statement.names:
            inner = f"{statement.module}.{alias.name}"
            yield alias.asname or alias.name, inner if inner in sys.modules else statement.module


def _first_line(node: Definition) -> int:
    return [*getattr(node, "decorator_list", ()), node][0].lineno


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


def _parsed(file: str) -> ast.Module:
    linecache.checkcache(file)
    return _without_docstrings("".join(linecache.getlines(file)))


@functools.lru_cache(32)
def _without_docstrings(text: str) -> ast.Module:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # it is being edited, or is no Python
        return ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return tree
