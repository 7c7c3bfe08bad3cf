"""Imports users' components: those that the caller names, and those that installed packages offer."""

import sys
import traceback
import warnings
from collections.abc import Iterable
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.metadata import entry_points
from pathlib import Path

from hypexp.errors import UserError

ENTRY_POINTS = "hypexp.plugins"


def load_plugins(names: Iterable[str] = ()) -> None:
    """Import the installed plugins, and each named one: a module, or a Python file's path.

    Never pass names that were read from a run: opening one must execute nothing.
    """
    _load_installed()
    for name in names:
        path = Path(name).expanduser().absolute()
        folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path.cwd(), name)
        if not all(word.isidentifier() for word in module.replace("-", "_").split(".")):
            raise UserError(
                f"plugins={name} is neither a module nor a .py file. Write it like plugins=my_parts."
            )
        _import(name, folder, module)


def _import(name: str, folder: Path, module: str) -> None:
    invalidate_caches()
    sys.path.insert(0, str(folder))
    try:
        loaded = import_module(module)
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UserError(
                f"plugins={name} is neither in {folder} nor installed. "
                f"Run the command beside {module}.py, or give the file's path."
            ) from error
        raise UserError(f"plugins={name} cannot be imported: {describe(error)}") from error
    finally:
        # It stays last, for what the plugin imports later, where it hides none of hypexp's dependencies.
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    own, found = folder / f"{module}.py", getattr(loaded, "__file__", None)
    if own.is_file() and not (found and own.samefile(found)):
        raise UserError(f"plugins={name} has the name of a module that is already imported. Rename {own}.")


@cache
def _load_installed() -> None:
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except UserError:
            raise
        except Exception as error:  # One broken package should not stop the jobs that do not use it.
            warnings.warn(f"The installed plugin {entry.value} is left out: {describe(error)}", stacklevel=1)


def describe(error: Exception, file: str | None = None) -> str:
    """Describe an exception in one line, with its place in `file` or in the first module imported."""
    frames = traceback.extract_tb(error.__traceback__)
    file = file or next((frame.filename for frame in frames if frame.name == "<module>"), None)
    places = [f" at {frame.filename}:{frame.lineno}" for frame in frames if frame.filename == file]
    return f"{type(error).__name__}{''.join(places[-1:])}: {(str(error).splitlines() or [''])[0]}"
