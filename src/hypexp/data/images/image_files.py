"""Image files as people really save them, opened as upright 8-bit grey or RGB pictures."""

import io
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from hypexp.data.images.bit_depth import DEEP, FULL_DEPTH, DeepPixels
from hypexp.errors import UserError

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but some of them start other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
# HEIC cannot be read. It is listed so that a phone's photos are named, not left out.
_EXTENSION_NAMES = "jpg jpeg jfif png bmp gif ppm pgm pbm tif tiff webp avif heic heif"
EXTENSIONS = tuple(f".{name}" for name in _EXTENSION_NAMES.split())
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image(path: str) -> bool:
    """Tell whether a file is an image, by its extension or, failing that, by its first bytes."""
    if path.lower().endswith(EXTENSIONS):
        return True
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # as in open_image
        return False


def open_image(path: Path, content: bytes | None = None) -> Image.Image:
    """Open an image file as a picture. If `content` is given, the path only names it."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of odd metadata, and of sizes that are refused here
            path.open("rb") if content is None else io.BytesIO(content) as file,
            Image.open(file, formats=FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_picture(image, str(path))
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Shrink or remove it.") from error
    except UnidentifiedImageError as error:
        raise unreadable(path, f"it is damaged, or is none of {', '.join(FORMATS)}") from error
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders fails in ways of its own.
        raise unreadable(path, getattr(error, "strerror", None) or str(error)) from error


def unreadable(path: Path, reason: str) -> UserError:
    return UserError(f"Cannot read the image {path}: {reason}. Replace or remove it.")


def as_picture(image: Image.Image, name: str = "The image") -> Image.Image:
    """Return the image upright, and in mode L or RGB. A 16-bit image keeps its DeepPixels in `info`."""
    # Only the decoder's raw mode, which is gone after loading, shows that a colour image has 16 bits.
    is_deep_colour = image.mode.startswith("RGB") and re.search(
        ";16[BLN]", str(getattr(image, "tile", [])[:1])
    )
    # Given a file's name, Pillow maps a rotated TIFF into memory and scrambles it.
    filename, vars(image)["filename"] = getattr(image, "filename", ""), ""
    image.load()
    vars(image)["filename"] = filename
    # Not ImageOps.exif_transpose: it rewrites the other tags too, and fails on malformed ones.
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = as_8_bit(image)
    deep = DeepPixels(None) if is_deep_colour else picture.info.get(DEEP)
    if turn is not None:
        picture = picture.transpose(turn)
        if deep and deep.values:
            deep = replace(deep, values=deep.values.transpose(turn))
    if deep:
        picture.info[DEEP] = replace(deep, name=name)
    return picture


def as_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Convert 16-bit grey to 8 bits. Pillow would clip everything above 255, and ignore a TIFF's tags."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    # 32 bits declare no range. They are taken for 16, unless that would leave the whole picture black.
    too_dark = image.mode == "I" and image.format != "PPM" and 0 < values.max() < 256
    if image.mode == "F" or values.min() < 0 or values.max() > 65535 or too_dark:
        raise ValueError("its pixels are neither 8-bit nor 16-bit, so their range is unknown")
    bits = min(FULL_DEPTH, *tags.get(ExifTags.Base.BitsPerSample, [FULL_DEPTH]))
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    deep = DeepPixels(Image.fromarray(values.astype(np.uint16)), white_is_zero)
    picture = deep.in_8_bits(bits)
    if bits == FULL_DEPTH:  # Otherwise the file has declared its range.
        picture.info[DEEP] = deep
    return picture
