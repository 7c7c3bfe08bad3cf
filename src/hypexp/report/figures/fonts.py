"""Finds installed fonts for the characters that the figures' own font lacks, such as Chinese ones."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from hypexp.console import libraries_silenced, log_once

FAMILY = "DejaVu Sans"
NO_FONT = (
    "Some characters in the figures appear as boxes, since no installed font has them. Figures drawn "
    "after you install one will show them (on Debian or Ubuntu: apt install fonts-noto-cjk fonts-noto-core)."
)


@contextmanager
def fonts_for(figure: Figure) -> Iterator[None]:
    """Give the figure's texts the fonts that they need, for saving it within the block."""
    for axes in figure.axes:  # A tick gets its text only when that is asked for.
        axes.get_xticklabels()
        axes.get_yticklabels()
    texts = figure.findobj(Text)
    needed = {ord(char) for text in texts for char in text.get_text() if char.isprintable()}
    with warnings.catch_warnings(), ExitStack() as context:
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        if lacking := needed - _characters(_file_of(FAMILY)):
            with _no_font_log():
                families, uncovered = _cover(lacking)
            if uncovered:
                log_once(NO_FONT)
            context.enter_context(_no_font_log())
            for text in texts:
                text.set_fontfamily([FAMILY, *families])
            if not all(_is_truetype(_file_of(family)) for family in families):
                # matplotlib would embed other outlines as if they were TrueType, which a viewer may reject.
                context.enter_context(matplotlib.rc_context({"pdf.fonttype": 3}))
        yield


def _cover(characters: set[int]) -> tuple[list[str], set[int]]:
    """Return a few families that have these characters between them, and the characters that none has."""
    _add_new_fonts()
    offers = {}
    for font in fontManager.ttflist:
        # This font claims every character, and draws each as a box.
        is_placeholder = font.name.replace(" ", "").lstrip(".").startswith("LastResort")
        if not is_placeholder and font.name not in offers and characters & _characters(font.fname):
            offers[font.name] = characters & _characters(_file_of(font.name))
    preferred = sorted(offers, key=lambda name: ("Sans" not in name, "Mono" in name, name))
    families = []
    while useful := [name for name in preferred if offers[name] & characters]:
        best = max(useful, key=lambda name: len(offers[name] & characters))
        families.append(best)
        characters = characters - offers[best]
    return families, characters


def _add_new_fonts() -> None:
    """Bring matplotlib's list of fonts up to date. It keeps the one that it made on its first use."""
    fontManager.ttflist = [font for font in fontManager.ttflist if Path(font.fname).exists()]
    known = {font.fname for font in fontManager.ttflist}
    for file in sorted(set(findSystemFonts()) - known):
        with suppress(OSError, RuntimeError, ValueError):  # It is damaged, or holds only bitmaps.
            fontManager.addfont(file)


def _file_of(family: str) -> str:
    return findfont(FontProperties(family=[family]))


@cache
def _characters(file: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(file).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()


def _is_truetype(file: str) -> bool:
    from fontTools.ttLib import TTFont

    with TTFont(file, fontNumber=0, lazy=True) as font:
        return "glyf" in font


def _no_font_log() -> AbstractContextManager[None]:
    """Keep matplotlib from logging that a font has no bold face, and fontTools its unknown tables."""
    return libraries_silenced(logging.WARNING)
