"""OOD pictures that need no download. Each is drawn from the job's seed and its own number."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hypexp import register
from hypexp.data.datasets.digits import scikit_learn_file
from hypexp.data.images.sources import DrawnSource

# Capitals that nobody writes a digit as: no B, D, G, I, O, Q, S, T or Z.
LETTERS = "AEFHKMNRUVWXY"
_CANVAS = 64


@register.dataset("gaussian", "Gaussian noise", ood_only=True)
def gaussian(size: int, channels: int, seed: int) -> DrawnSource:
    """Draw noise of mean 0.5 and deviation 0.25, clipped to [0, 1]."""

    def draw(rng: np.random.Generator) -> Image.Image:
        return _picture(np.clip(rng.normal(127.5, 63.75, (size, size, channels)), 0, 255).round())

    return DrawnSource(draw, seed, np.arange(10_000))


@register.dataset("uniform", "uniform noise", ood_only=True)
def uniform(size: int, channels: int, seed: int) -> DrawnSource:
    shape = size, size, channels
    return DrawnSource(lambda rng: _picture(rng.integers(256, size=shape)), seed, np.arange(10_000))


@register.dataset("letters", ood_only=True)
def letters(size: int, seed: int) -> DrawnSource:
    """Draw bright tilted capitals, as tall and as narrow as scikit-learn's digits."""
    glyphs = [_glyph(letter, weight) for letter in LETTERS for weight in (1, 2)]

    def draw(rng: np.random.Generator) -> Image.Image:
        glyph = glyphs[rng.integers(len(glyphs))].rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
        width = int(rng.integers(18, 27))
        # The digits are 32 × 32 bitmaps, averaged over blocks.
        bitmap = Image.new("L", (32, 32))
        bitmap.paste(glyph.crop(glyph.getbbox()).resize((width, 32)), ((32 - width) // 2, 0))
        return bitmap.resize((size, size), Image.Resampling.BOX)

    return DrawnSource(draw, seed, np.arange(2_000))


@register.dataset("photo_patches", "photo patches", ood_only=True)
def photo_patches(seed: int) -> DrawnSource:
    """Draw square crops of the two photographs that ship with scikit-learn."""
    files = [scikit_learn_file(f"images/{name}.jpg") for name in ("china", "flower")]
    photos = [Image.open(file).convert("RGB") for file in files]

    def draw(rng: np.random.Generator) -> Image.Image:
        photo = photos[rng.integers(len(photos))]
        side = int(rng.integers(48, 257))
        left, top = (int(rng.integers(length - side + 1)) for length in photo.size)
        return photo.crop((left, top, left + side, top + side))

    return DrawnSource(draw, seed, np.arange(2_000))


def _glyph(letter: str, weight: int) -> Image.Image:
    image = Image.new("L", (_CANVAS, _CANVAS))
    centre = (_CANVAS // 2, _CANVAS // 2)
    ImageDraw.Draw(image).text(centre, letter, 255, ImageFont.load_default(44), "mm", stroke_width=weight)
    return image


def _picture(values: np.ndarray) -> Image.Image:
    return Image.fromarray((values[..., 0] if values.shape[2] == 1 else values).astype(np.uint8))
