"""Keeps secrets, and the names of the user's folders, out of files that are meant to be shared."""

import os
import re
import sys
from pathlib import Path

_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|_PROXY$|^WANDB_|^HF_|_INDEX_URL$", re.IGNORECASE)


def environment_without_secrets() -> dict[str, str]:
    """Return the variables that a part may see. What it never gets, it cannot print."""
    return {name: value for name, value in os.environ.items() if not _SECRET.search(name)}


def without_paths(text: str, folders: dict[str, Path]) -> str:
    """Replace these folders, the home folder and Python's own by their names in angle brackets."""
    folders = folders | {
        "home": Path.home(),
        "environment": Path(sys.prefix),
        "python": Path(sys.base_prefix),
    }
    names = {str(form): name for name, path in folders.items() for form in (path.absolute(), path.resolve())}
    names.pop("/", None)
    # The longest first, since one folder may lie in another.
    for path in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![\w>]){re.escape(path)}(?![\w-])", f"<{names[path]}>", text)
    return text
