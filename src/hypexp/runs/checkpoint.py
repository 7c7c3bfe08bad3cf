"""Checkpoints: atomic, versioned, and made of tensors and plain values only."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from hypexp.errors import UserError
from hypexp.files import atomic_write
from hypexp.runs.folder import CHECKPOINT, FORMAT, require_known_format
from hypexp.runs.migrate import migrate_checkpoint
from hypexp.text import slug

_BACKBONE = "backbone"


def has_checkpoint(folder: Path) -> bool:
    return (folder / CHECKPOINT).is_file()


def save_checkpoint(folder: Path, kind: str, content: dict[str, Any]) -> None:
    _save(folder / CHECKPOINT, kind, content)


def load_checkpoint(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise UserError(f"{folder} has no {CHECKPOINT}. Give the folder of a run that has trained an epoch.")
    return _load(path, kind)


def save_backbone(comparison: Path, digest: str, weights: dict[str, Any]) -> None:
    """Keep a frozen backbone's weights once, for all the runs of a comparison."""
    if not (path := comparison / _backbone_file(digest)).is_file():
        _save(path, _BACKBONE, {"weights": weights})


def load_backbone(folder: Path, digest: str) -> dict[str, Any]:
    """Return the weights that a run shares with the others of its comparison."""
    name = _backbone_file(digest)
    for comparison in folder.resolve().parents[:2]:
        if (comparison / name).is_file():
            return _load(comparison / name, _BACKBONE)["weights"]
    raise UserError(
        f"{folder} keeps its backbone in its comparison's folder, as {name}. Copy the whole comparison."
    )


def _backbone_file(digest: str) -> str:
    return f"backbone-{slug(digest)}.pt"


def _save(path: Path, kind: str, content: dict[str, Any]) -> None:
    # Through memory, because torch's own writer reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "kind": kind, **content}, buffer)
    with atomic_write(path) as file:
        file.write(buffer.getbuffer())


def _load(path: Path, kind: str) -> dict[str, Any]:
    try:
        # torch does not check its archive's checksums, and would load flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} holds more than tensors and plain values. It could run code, so it was not opened."
        ) from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError, zlib.error) as error:
        raise UserError(
            f"{path} is cut short or damaged. Copy it again, or delete it and resume the run from its start."
        ) from error
    require_known_format(content.get("format") if isinstance(content, dict) else None, path)
    if content.get("kind") != kind:
        raise UserError(f"{path} is of the kind {content.get('kind')!r}, and this command needs {kind!r}.")
    try:
        return migrate_checkpoint(content)
    except KeyError as error:
        raise UserError(f"{path} does not hold the model that it describes. Copy the run again.") from error
