"""Image files as people really save them, opened as upright 8-bit grey or RGB pictures."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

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
            return as_picture(image)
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


def as_picture(image: Image.Image) -> Image.Image:
    """Return the image upright, and in mode L or RGB."""
    # Given a file's name, Pillow maps a rotated TIFF into memory and scrambles it.
    name, vars(image)["filename"] = getattr(image, "filename", ""), ""
    image.load()
    vars(image)["filename"] = name
    # Not ImageOps.exif_transpose: it rewrites the other tags too, and fails on malformed ones.
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    picture = as_8_bit(image)
    return picture if turn is None else picture.transpose(turn)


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
    bits = min(16, *tags.get(ExifTags.Base.BitsPerSample, [16]))
    grey = (values >> (bits - 8)).astype(np.uint8)
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(255 - grey if white_is_zero else grey)
