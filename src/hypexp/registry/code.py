"""Digests the code behind a plugin's component, ignoring comments, layout and the names of variables.

It covers the statement that registers the component and every top-level statement that this one refers to, in
any of the user's files, or in the same cell of a notebook. The files are read, and never run.
"""

import ast
import hashlib
import inspect
import linecache
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from hypexp.registry.component import KINDS, MODEL_KINDS, Component

# Built-in components rest on these too, and a run may go on under another version of them.
_PLATFORM = {"hypexp", "torch", "torchvision", "numpy", "PIL", *sys.stdlib_module_names}
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "ctx", "kind"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Begins the token of a name that the user's code defines.
_OWN = "#"


class _Module(NamedTuple):
    statements: list[ast.stmt]
    # By name: the top-level statements that bind it, and those that alter what it is bound to.
    bindings: dict[str, list[ast.stmt]]
    mutations: dict[str, list[ast.stmt]]
    imports: dict[str, list[tuple[int, list[str]]]]  # by name or "*": the leading dots, and the dotted path


def code_digest(component: Component) -> str:
    """Digest the code of a component that is being registered. Return "" if its source is not found."""
    reader = _Reader(component)
    with suppress(OSError, SyntaxError):
        for file, line in _registering_lines():
            for statement in _parse(_read(file)).statements:
                first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
                if first <= line <= (statement.end_lineno or line):
                    reader.add(file, statement)
    return reader.digest()


def _registering_lines() -> Iterator[tuple[Path, int]]:
    """Yield the line that calls the decorator, and each of its callers up to a module's top level."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("hypexp."):
        frame = frame.f_back
    own_file = frame and frame.f_code.co_filename
    while frame and (
        frame.f_code.co_filename == own_file or not _is_installed(Path(frame.f_code.co_filename))
    ):
        yield Path(frame.f_code.co_filename), frame.f_lineno
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back


class _Reader:
    """Writes statements as tokens. Variables are numbered in the order in which they are met."""

    def __init__(self, component: Component) -> None:
        self.component = component
        self.queue: list[tuple[Path, ast.stmt]] = []
        self.modules: dict[Path, _Module] = {}
        self.numbers: dict[object, int] = {}
        self.references: dict[tuple[Path, str], str] = {}
        # Parameters that hypexp passes by name, so that renaming one gives it another value.
        self.kept_names: Collection[str] = ()

    def add(self, file: Path, statement: ast.stmt) -> None:
        if (file, statement) not in self.queue:
            self.queue.append((file, statement))

    def digest(self) -> str:
        tokens, roots = [*self.component.parameters], len(self.queue)
        for place, (file, statement) in enumerate(self.queue):  # It grows as it is read.
            self.kept_names = KINDS[self.component.kind].inputs if place < roots else ()
            tokens += self._tokens(statement, file, {})
        return hashlib.sha256(ascii(tokens).encode()).hexdigest()[:16] if roots else ""

    def _tokens(self, node: object, file: Path, scope: dict[str, ast.AST]) -> Iterator[str]:
        """Yield a node's tokens. `scope` maps each local variable to its function."""
        if isinstance(node, list):
            for item in node:
                yield from self._tokens(item, file, scope)
        elif not isinstance(node, ast.AST):
            yield repr(node)
        elif isinstance(node, ast.Constant):
            yield repr(node.value)
        elif isinstance(node, ast.arg):
            yield self._variable([node.arg], file, scope)
        elif chain := _dotted(node):
            yield self._variable(chain, file, scope)
        elif not _has_no_effect(node):
            fields = dict(ast.iter_fields(node))
            yield type(node).__name__
            if isinstance(node, _DEFINITIONS) and (
                node.name in scope or node in self._module(file).statements
            ):
                yield self._variable([fields.pop("name")], file, scope)
            if isinstance(node, ast.Call) and self._is_registration(node, file, scope):
                fields["args"] = None  # the component's name and title
                fields["keywords"] = [each for each in node.keywords if each.arg not in ("title", "axis")]
            inner = scope | dict.fromkeys(_locals_of(node), node) if isinstance(node, _FUNCTIONS) else scope
            for name, value in fields.items():
                # Empty fields are left out, since each version of Python adds some.
                if name not in _IGNORED_FIELDS and value not in (None, []):
                    yield f"{name}("
                    if name == "args" and isinstance(value, ast.arguments):
                        yield from self._parameters(value, file, scope, inner)
                    else:
                        yield from self._tokens(value, file, inner if name == "body" else scope)
                    yield ")"

    def _parameters(
        self, signature: ast.arguments, file: Path, outer: dict[str, ast.AST], inner: dict[str, ast.AST]
    ) -> Iterator[str]:
        for name, value in ast.iter_fields(signature):
            yield name
            yield from self._tokens(value, file, outer if name.endswith("defaults") else inner)

    def _is_registration(self, call: ast.Call, file: Path, scope: dict[str, ast.AST]) -> bool:
        chain = _dotted(call.func)
        return bool(chain) and self._variable(chain, file, scope).startswith("hypexp.register.")

    def _variable(self, chain: list[str], file: Path, scope: dict[str, ast.AST]) -> str:
        """Return the token of a name and its attributes."""
        name, *attributes = chain
        if name not in scope:
            return self._global(chain, file)
        local = name if name in self.kept_names else self._numbered((scope[name], name))
        return ".".join([local, *attributes])

    def _global(self, chain: list[str], file: Path) -> str:
        key, module, name = (file, ".".join(chain)), self._module(file), chain[0]
        if key in self.references:
            return self.references[key]
        self.references[key] = key[1]  # A builtin stays so, and so does a name that imports itself.
        tokens = [
            self._imported(file, dots, [*path, *chain[1:]]) for dots, path in module.imports.get(name, [])
        ]
        if name in module.bindings:
            tokens.append(".".join([self._numbered((file, name)), *chain[1:]]))
        elif not tokens:
            starred = [
                self._imported(file, dots, [*path, *chain]) for dots, path in module.imports.get("*", [])
            ]
            tokens = [token for token in starred if token.startswith(_OWN)]
        if any(token.startswith(_OWN) for token in tokens):
            for statement in [*module.bindings.get(name, []), *module.mutations.get(name, [])]:
                self.add(file, statement)
        self.references[key] = "|".join(dict.fromkeys(tokens)) or key[1]
        return self.references[key]

    def _imported(self, file: Path, dots: int, path: list[str]) -> str:
        source, rest = (file.parents[dots - 1], path) if dots else (self._source_of(path[0]), path[1:])
        if source is None:
            # A model's outputs show what its libraries compute. For other kinds, their versions count.
            version = "" if self.component.kind in MODEL_KINDS else _version(path[0])
            return ".".join(path) + version
        while source.is_dir() and rest and (inner := _submodule(source, rest[0])):
            source, rest = inner, rest[1:]
        source = source / "__init__.py" if source.is_dir() else source
        if rest:
            return self._global(rest, source)
        for statement in self._module(source).statements:  # The module itself is used, as by getattr.
            if not _is_main_block(statement):
                self.add(source, statement)
        return self._numbered(source)

    def _source_of(self, package: str) -> Path | None:
        """Return the file or folder of a top-level module that is the user's, without importing it."""
        if package in _PLATFORM or package == "__main__":
            return None
        try:
            spec = find_spec(package)
        except (ImportError, ValueError):
            return None
        places = [*(spec.submodule_search_locations or ()), spec.origin or ""] if spec else [""]
        source = Path(places[0])
        if not places[0] or not (source.is_dir() or source.suffix == ".py"):
            return None
        return (
            source
            if package == self.component.module.partition(".")[0] or not _is_installed(source)
            else None
        )

    def _module(self, file: Path) -> _Module:
        if file not in self.modules:
            try:
                self.modules[file] = _parse(_read(file))
            except (OSError, SyntaxError):  # a package without __init__.py, or a file that cannot be imported
                self.modules[file] = _parse(b"")
        return self.modules[file]

    def _numbered(self, variable: object) -> str:
        return f"{_OWN}{self.numbers.setdefault(variable, len(self.numbers))}"


def _read(file: Path) -> bytes:
    """Return a file's source or, for the made-up file of a notebook's cell, what the notebook keeps of it."""
    return file.read_bytes() if file.is_file() else "".join(linecache.getlines(str(file))).encode()


@cache
def _parse(source: bytes) -> _Module:
    tree = ast.parse(source)
    module = _Module(tree.body, defaultdict(list), defaultdict(list), defaultdict(list))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                path = alias.name.split(".")
                module.imports[alias.asname or path[0]].append((0, path if alias.asname else path[:1]))
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                path = package if alias.name == "*" else [*package, alias.name]
                module.imports[alias.asname or alias.name].append((node.level, path))
    for statement in tree.body:
        for node in () if _is_main_block(statement) else _same_scope(statement):
            if name := _bound_by(node):
                module.bindings[name].append(statement)
            for altered in _altered_by(node):
                while isinstance(altered, ast.Attribute | ast.Subscript):
                    altered = altered.value
                if isinstance(altered, ast.Name):
                    module.mutations[altered.id].append(statement)
    return module


def _same_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the node and all below it, without entering functions, classes or comprehensions' variables."""
    yield node
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _same_scope(child)


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, _DEFINITIONS):
        return node.name
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def _altered_by(node: ast.AST) -> list[ast.expr]:
    """Return what is assigned into or has a method called, as in `a.b = 1`, `a.append(1)` and `@a.add`."""
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [node]
    calls = [node.value] if isinstance(node, ast.Expr) else getattr(node, "decorator_list", [])
    called = [each.func if isinstance(each, ast.Call) else each for each in calls]
    return [each for each in called if isinstance(each, ast.Attribute)]


def _locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    names = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    body = function.body if isinstance(function.body, list) else [function.body]
    nodes = [node for statement in body for node in _same_scope(statement)]
    nodes += [each for node in nodes if isinstance(node, ast.comprehension) for each in ast.walk(node.target)]
    outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return (names | {name for node in nodes if (name := _bound_by(node))}) - outer


def _dotted(node: ast.AST) -> list[str]:
    """Return `a.b.c` as its three names, and anything else as none."""
    if isinstance(node, ast.Attribute) and (chain := _dotted(node.value)):
        return [*chain, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _has_no_effect(node: ast.AST) -> bool:
    """Tell whether a node is a docstring, `pass` or an import, which counts where its name is used."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _submodule(package: Path, name: str) -> Path | None:
    return next((path for path in (package / name, package / f"{name}.py") if path.exists()), None)


def _is_installed(path: Path) -> bool:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(path.is_relative_to(folder) for folder in folders)


@cache
def _version(package: str) -> str:
    if package in _PLATFORM:
        return ""
    with suppress(metadata.PackageNotFoundError):
        return f" {metadata.version(package)}"
    return "".join(
        f" {metadata.version(name)}" for name in metadata.packages_distributions().get(package, [])
    )
