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


def has_checkpoint(folder: Path) -> bool:
    return (folder / CHECKPOINT).is_file()


def save_checkpoint(folder: Path, kind: str, content: dict[str, Any]) -> None:
    # Through memory, because torch's own writer reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, "kind": kind, **content}, buffer)
    with atomic_write(folder / CHECKPOINT) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / CHECKPOINT
    if not path.is_file():
        raise UserError(f"{folder} has no {CHECKPOINT}. Give the folder of a run that has trained an epoch.")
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
