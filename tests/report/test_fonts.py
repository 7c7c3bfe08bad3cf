"""Names in scripts that the figures' own font lacks. No font of the machine's takes part."""

import matplotlib
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.image import imread

from hypexp.console import already_logged
from hypexp.report.figures.style import new_figure, save_figure
from tests.cli import TINY, run_cli
from tests.data.helpers import disk_full_after

pytestmark = pytest.mark.filterwarnings("error:.*(Glyph|font)")
NOTE = "no installed font"


@pytest.fixture(autouse=True)
def fonts(tmp_path, monkeypatch):
    """The folder in which fonts are installed."""
    (folder := tmp_path / "fonts").mkdir()
    manager = font_manager.fontManager
    bundled = [font for font in manager.ttflist if font.fname.startswith(matplotlib.get_data_path())]
    monkeypatch.setattr(manager, "ttflist", bundled)
    monkeypatch.setattr("hypexp.report.figures.fonts.findSystemFonts", lambda: map(str, folder.iterdir()))
    already_logged.clear()
    yield folder
    manager._findfont_cached.cache_clear()


def install(folder, family, characters):
    """A font that draws each of the characters as a filled square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 900), (900, 900), (900, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "square"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable(
        {"familyName": family, "styleName": "Regular", "psName": family, "fullName": family}
    )
    builder.setupOS2()
    builder.setupPost()
    builder.save(folder / f"{family}.ttf")


def draw(path):
    figure, ((axes,),) = new_figure()
    axes.bar(["猫", "dog"], [0, 0])
    axes.set_title("개", fontweight="bold", fontsize=40)
    return save_figure(figure, path)


def test_one_note_without_a_font_and_none_once_it_is_installed(fonts, tmp_path, capsys, caplog):
    boxes = [draw(tmp_path / name) for name in ("first", "second")]
    assert capsys.readouterr().out.count(NOTE) == 1

    already_logged.clear()
    caplog.clear()
    install(fonts, "Hanzi", "猫")
    install(fonts, "Hangul", "개")
    (fonts / "damaged.ttf").write_text("?")
    squares = draw(tmp_path / "third")
    assert (capsys.readouterr().out, caplog.text) == ("", "")
    assert (imread(squares) == 0).sum() > (imread(boxes[0]) == 0).sum()
    assert all(name in squares.with_suffix(".pdf").read_bytes() for name in (b"Hanzi", b"Hangul"))


@pytest.mark.slow
def test_a_job_with_many_figures_gives_one_note(tmp_path):
    from PIL import Image

    for name in ("猫", "犬", "鳥"):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for number in range(10):
            Image.effect_noise((8, 8), 50).save(folder / f"{number}.png")
    words = ("dataset=folder", f"dataset.path={tmp_path / 'images'}", "dataset.size=8", "attack=fgsm")
    result = run_cli("train", *TINY, *words, "report=true", folder=tmp_path / "run")
    assert result.code == 0 and result.out.count(NOTE) == 1, result.out


def test_a_full_disk_leaves_no_half_of_a_figure(tmp_path):
    with disk_full_after(1000), pytest.raises(OSError, match="too large"):
        draw(tmp_path / "figures" / "bars")
    assert list((tmp_path / "figures").iterdir()) == []
