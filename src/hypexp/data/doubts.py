"""Labels that may be wrong: those that do not look like classes, and those on which copies disagree."""

from collections import defaultdict

import numpy as np

from hypexp.checks import require
from hypexp.console import printable
from hypexp.data.leaks import clusters_of, with_their_clusters
from hypexp.data.manifest import Manifest
from hypexp.data.readers.classes import ALLOW_DOUBTS, loose_name
from hypexp.data.readers.listing import first_few
from hypexp.errors import UserError

# A few copies with two labels are ordinary noise. So many mean that a folder or a label is no class.
MOST_DISPUTED = 0.25


def refuse_odd_labels(manifest: Manifest) -> None:
    """Refuse labels that are spelt almost alike, or that name single images, as a column of ids does."""
    spellings = defaultdict(list)
    for name in manifest.classes:
        is_letter = len(name) == 1 and name.isalpha()  # In a set of characters, A and a are two classes.
        spellings[name if is_letter else loose_name(name)].append(name)
    alike = [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
    require(
        not alike,
        f"These labels in {manifest.place} look alike, but would be separate classes: {first_few(alike)}.\n"
        f"Spell them the same way or, if they are different, add {ALLOW_DOUBTS}",
    )
    if "test" in manifest.sources:  # Its labels are among the training labels, so those are classes.
        return
    counts = np.bincount(manifest.labels)
    single = [name for name, count in zip(manifest.classes, counts, strict=True) if count == 1]
    require(
        2 * len(single) <= len(manifest),
        f"Most images in {manifest.place} have a label that no other has, such as {first_few(single)}.\n"
        f"Choose other labels or, if these are the classes, add {ALLOW_DOUBTS}",
    )


def is_disputed(manifest: Manifest) -> np.ndarray:
    """Mark the images that have a copy with another label."""
    copies, labels = clusters_of(manifest, groups=False), manifest.labels
    one_label = np.zeros(len(manifest), np.int64)
    one_label[copies] = labels
    return with_their_clusters(labels != one_label[copies], copies)


def refuse_many_disputed(manifest: Manifest, disputed: np.ndarray) -> None:
    if disputed.mean() <= MOST_DISPUTED:
        return
    copies = clusters_of(manifest, groups=False)
    pair = manifest.rows[copies == copies[disputed.argmax()]].drop_duplicates("label")["label"][:2]
    one, other = (f"{manifest.name_of(index)} ({manifest.classes[label]})" for index, label in pair.items())
    raise UserError(
        f"{disputed.sum():,} of the {len(manifest):,} images in {manifest.place} have a copy with another "
        f"label. For example, {printable(one)} is {printable(other)}.\n"
        f"Give each image one class, or take the labels as they are with {ALLOW_DOUBTS}"
    )
