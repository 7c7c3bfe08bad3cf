"""Settings and names as a reader sees them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, TypeGuard

from hypexp.console import printable as printable

MISSING = "–"
# The setting that names the model, for a classifier and for an embedding.
MODEL_KEYS = ("model.name", "geometry")
# Those that name the OOD sets, which a report knows by their content.
OOD_SETS = ("ood.sets", "ood.path")
# The kinds of source that say nothing of which images they hold.
_ANY_IMAGES = ("folder", "table", "arrays", "test images")
# Files and folders of these names lie inside the folder that is named after the data set.
_UNINFORMATIVE = (
    "data", "dataset", "images", "labels", "metadata", "train", "val", "test", "index", "annotations",
)  # fmt: skip


def slug(text: str) -> str:
    """Return the text in a shape that can go into a file's name."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]


def spelt_out(name: str) -> str:
    """Return a name with the bytes that are not UTF-8 written as escapes, so that any file can hold it."""
    return name.encode(errors="backslashreplace").decode()


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def setting_name(key: str) -> str:
    """Return the key as it is typed: a config group is chosen without its `.name`."""
    return key.removesuffix(".name")


def setting_value(key: str, value: Any) -> str:
    if value is None:
        return MISSING
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{','.join(setting_value(key, item) for item in value)}]"
    if not isinstance(value, float):
        return printable(str(value))
    levels = round(value * 255, 1)
    if key.endswith("eps") and round(value, 4) != value and abs(levels - value * 255) < 1e-3 * levels:
        return f"{levels:g}/255"
    return f"{value:.10g}"


def describe(settings: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Return a legend's entry, such as "clipped_hnn, r=0.5"."""
    parts = []
    for key in keys:
        value = setting_value(key, settings.get(key))
        if key in MODEL_KEYS:
            parts.append(value)
        elif settings.get(key) is not None:
            parts.append(f"{setting_name(key).removeprefix('model.')}={value}")
    return ", ".join(parts)


def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith("s") else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def without_folders(source: str) -> str:
    """Return a data source as a paper can print it: "folder at /home/me/pets" becomes "pets"."""
    kind, at, path = source.partition(" at ")
    if not at:
        return source
    place = PurePath(path)
    if "copy of" in kind:
        return kind if kind.endswith(f" {place.name}") else f"{kind} in {place.name}"
    names = [place.name if kind == "folder" else place.stem, *(parent.name for parent in place.parents)]
    name = next((name for name in names if name and name.lower() not in _UNINFORMATIVE), place.name)
    return name if kind in (*_ANY_IMAGES, name) else f"{kind} in {name}"


def shortened(names: Iterable[str], letters: int) -> list[str]:
    """Shorten each name at its end, or in its middle if two would look alike, or else not at all."""
    names = list(names)
    short: dict[str, str] = {}
    for head in (letters // 3, letters - 1):
        cut = {
            name: f"{name[:head]}…{name[len(name) - (letters - 1 - head) :]}"
            for name in names
            if len(name) > letters
        }
        alike = Counter(cut.values())
        short |= {name: text for name, text in cut.items() if alike[text] == 1}
    return [short.get(name, name) for name in names]


def class_names(names: Iterable[str], letters: int) -> list[str]:
    """Shorten classes' names. One that is a path, or that starts as others do, keeps its end."""
    names = [printable(name) for name in names]
    starts = Counter(name[: letters // 2] for name in set(names))
    ends = {name: f"…{name[1 - letters :]}" for name in names if len(name) > letters}
    alike = Counter(ends.values())
    kept = {
        name: end
        for name, end in ends.items()
        if alike[end] == 1 and ("/" in name or starts[name[: letters // 2]] > 1)
    }
    return [kept.get(name, short) for name, short in zip(names, shortened(names, letters), strict=True)]
