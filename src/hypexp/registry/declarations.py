"""Registers the built-in parts without importing their modules, most of which would import torch.

Of each file, only the decorated `def` statements run, with the statements that their decorators and
settings refer to. A part's module is imported when the part is first used.
"""

import __future__

import ast
from collections.abc import Iterator
from pathlib import Path

from hypexp.registry.component import KINDS

_PACKAGE = Path(__file__).parents[1]
_INPUTS = {name for kind in KINDS.values() for name in kind.inputs}


def declare_built_in_components() -> None:
    for path in sorted(_PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if b"\n@register." in source:
            module = ast.Module(_declarations(ast.parse(source).body), [])
            name = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            exec(compile(module, path, "exec", __future__.annotations.compiler_flag), {"__name__": name})


def _declarations(statements: list[ast.stmt]) -> list[ast.stmt]:
    kept, needed = [], set()
    for statement in reversed(statements):
        if isinstance(statement, ast.FunctionDef) and _is_registered(statement):
            signature = statement.args
            settings = [each for each in (*signature.args, *signature.kwonlyargs) if each.arg not in _INPUTS]
            defaults = [*signature.defaults, *filter(None, signature.kw_defaults)]
            needed |= {*_names(ast.Load, *statement.decorator_list, *settings, *defaults)}
        elif needed & _defined_by(statement):
            needed |= {*_names(ast.Load, statement)}
        else:
            continue
        kept.append(statement)
    return kept[::-1]


def _is_registered(function: ast.FunctionDef) -> bool:
    return "register" in _names(ast.Load, *function.decorator_list)


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {*_names(ast.Store, statement)}


def _names(use: type, *nodes: ast.AST) -> Iterator[str]:
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, use):
            yield node.id
