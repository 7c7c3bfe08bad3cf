"""Finds the folder that a request is carried out in, and holds it meanwhile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hypexp import distributed
from hypexp.jobs.request import Request
from hypexp.jobs.task import before_any_record
from hypexp.models.changes import changes_to_work, require_same_code, require_same_inputs, with_changes
from hypexp.runs.claim import folder_in_sweep, lock_folder, require_usable
from hypexp.runs.folder import RunFolder, has_progress, is_run


@contextmanager
def own_folder(request: Request) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the folder, with the run.json of an earlier attempt in it. That is empty if there was none."""
    with ExitStack() as held:
        folder, earlier = request.proposed_folder, dict[str, Any]()
        with before_any_record(request.launch), distributed.synchronised():
            if distributed.is_main():
                with before_any_record(request.launch):
                    folder = _claim(held, request)
                    earlier = _earlier_attempt(request, folder)
        folder, earlier = distributed.broadcast((folder, earlier))
        request.launch.folders.append(folder)
        yield folder, earlier


def _claim(held: ExitStack, request: Request) -> Path:
    folder = request.proposed_folder
    if request.launch.parent:
        held.callback(lock_folder(folder, wait=True).release)
    elif request.sweep:
        folder = folder_in_sweep(request.sweep, folder, request.stub_record(), request.find_among)
        held.callback(lock_folder(folder, wait=True).release)
    elif request.values.get("resume"):
        folder = Path(request.values["resume"])
        held.callback(lock_folder(folder, wait=False).release)
    else:
        require_usable(folder, request.has_settings_of)
        held.callback(lock_folder(folder, wait=False).release)
        require_usable(folder, request.has_settings_of)  # Another job may have finished in the meantime.
    return folder


def _earlier_attempt(request: Request, folder: Path) -> dict[str, Any]:
    """Return the record of the work that the request continues, unless its data or its code has changed."""
    if not is_run(folder):
        return {}
    run = RunFolder(folder)
    if not (request.sweep or request.values.get("resume") or request.has_settings_of(run)):
        return {}
    if not (run.finished or has_progress(folder)):
        return run.record
    anew = "choose another hydra.sweep.dir" if request.sweep else "start a new run"
    require_same_inputs(request.changed_inputs(run), folder, anew)
    changes = changes_to_work(run, request.values)
    require_same_code(changes, request.values.get("allow_changed_code", False))
    return with_changes(run.record, changes)
