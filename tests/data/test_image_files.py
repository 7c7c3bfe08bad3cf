import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, features

from hypexp.data.images import image_files
from hypexp.data.images.image_files import is_image, open_image
from hypexp.errors import UserError
from tests.data.helpers import encode, noise, refused, write

COLOUR = noise("colour", (6, 10, 3))
GREY = noise("grey", (6, 10))
DEEP = GREY.astype(np.uint16) * 257
OPAQUE = np.full((6, 10), 255, np.uint8)
ORIENTATION = 0x0112


def opened(tmp_path, content, name="image.png"):
    return np.asarray(open_image(write(tmp_path / name, content)))


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def grey_tiff(data, bits, photometric):
    """6 × 10 pixels, with tags that Pillow does not write."""
    tags = {256: 10, 257: 6, 258: bits, 262: photometric, 273: 8, 279: len(data)}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", 6) + directory + bytes(4)


def twelve_bits(grey):
    return np.packbits(np.pad(np.unpackbits(grey[..., None], axis=2), [(0, 0), (0, 0), (0, 4)])).tobytes()


def palette():
    image = Image.fromarray(np.arange(60, dtype=np.uint8).reshape(6, 10))
    image.putpalette(COLOUR.tobytes())
    return image


def oriented(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


LOSSLESS = {
    "bmp": (encode(COLOUR, "BMP"), COLOUR),
    "ppm": (encode(COLOUR, "PPM"), COLOUR),
    "tiff": (encode(COLOUR, "TIFF", compression="tiff_lzw"), COLOUR),
    "webp": (encode(COLOUR, "WEBP", lossless=True), COLOUR),
    "grey": (encode(GREY), GREY),
    "one bit": (encode(GREY > 127), np.dstack([(GREY > 127) * 255] * 3)),
    "palette png": (encode(palette()), COLOUR),
    "palette gif": (encode(palette(), "GIF"), COLOUR),
    "animation": (encode(palette(), "GIF", save_all=True, append_images=[Image.fromarray(GREY)]), COLOUR),
    "opaque alpha": (encode(np.dstack([COLOUR, OPAQUE])), COLOUR),
    "grey with alpha": (encode(np.dstack([GREY, OPAQUE])), np.dstack([GREY] * 3)),
    "cmyk": (encode(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR),
    "16-bit png": (encode(DEEP), GREY),
    "16-bit tiff": (encode(DEEP, "TIFF"), GREY),
    "16-bit big-endian tiff": (encode(DEEP.astype(">u2"), "TIFF"), GREY),
    "16-bit white-is-zero tiff": (grey_tiff((65535 - DEEP).astype("<u2").tobytes(), 16, 0), GREY),
    "8-bit white-is-zero tiff": (grey_tiff((255 - GREY).tobytes(), 8, 0), GREY),
    "12-bit tiff": (grey_tiff(twelve_bits(GREY), 12, 1), GREY),
    "16 bits in a 32-bit tiff": (encode(DEEP.astype(np.int32), "TIFF"), GREY),
    "dark 16-bit pgm": (b"P5 10 6 65535\n" + GREY.astype(">u2").tobytes(), 0 * GREY),
    "16-bit pgm": (b"P5 10 6 65535\n" + DEEP.astype(">u2").tobytes(), GREY),
    "16-bit high byte only": (encode(GREY.astype(np.uint16) * 256), GREY),
    "16-bit colour": (png(10, 6, 16, 2, [row.repeat(2).tobytes() for row in COLOUR]), COLOUR),
}


@pytest.mark.parametrize("kind", LOSSLESS)
def test_every_kind_of_file_gives_the_clean_pixels(tmp_path, kind):
    content, expected = LOSSLESS[kind]
    np.testing.assert_array_equal(opened(tmp_path, content, "named wrongly.JPG"), expected)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    content = encode(Image.new("CMYK", (16, 16), (0, 255, 255, 51)), "JPEG", quality=100)
    np.testing.assert_allclose(opened(tmp_path, content)[8, 8], (204, 0, 0), atol=2)


@pytest.mark.skipif(not features.check("littlecms2"), reason="Pillow has no colour management")
def test_an_srgb_profile_changes_nothing(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_array_equal(opened(tmp_path, encode(COLOUR, icc_profile=profile)), COLOUR)


def test_transparent_pixels_are_white_whatever_colour_they_hide(tmp_path):
    pixels = np.array([[[9, 8, 7, 0], [0, 0, 0, 51], [1, 2, 3, 255]]], np.uint8)
    assert opened(tmp_path, encode(pixels)).tolist() == [[[255] * 3, [204] * 3, [1, 2, 3]]]
    keyed = opened(tmp_path, encode(palette(), transparency=0))
    assert keyed[0, :2].tolist() == [[255] * 3, COLOUR[0, 1].tolist()]


# How a camera stores an upright picture under each of EXIF's orientations.
STORED = {
    1: COLOUR,
    2: COLOUR[:, ::-1],
    3: COLOUR[::-1, ::-1],
    4: COLOUR[::-1],
    5: COLOUR.swapaxes(0, 1),
    6: np.rot90(COLOUR),
    7: COLOUR[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(COLOUR, -1),
    0: COLOUR,
}


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone_once(tmp_path, format, orientation):
    content = encode(STORED[orientation], format, exif=oriented(orientation), lossless=True)
    np.testing.assert_array_equal(opened(tmp_path, content), COLOUR)


@pytest.mark.parametrize("pixels", [GREY, DEEP], ids=["8-bit", "16-bit"])
def test_a_rotated_grey_tiff_is_upright(tmp_path, pixels):
    content = encode(np.rot90(pixels), "TIFF", exif=oriented(6))
    np.testing.assert_array_equal(opened(tmp_path, content), GREY)


def test_a_rotated_jpeg_is_upright_even_if_its_other_tags_are_malformed(tmp_path):
    rotation = struct.pack("<HHIHH", ORIENTATION, 3, 1, 6, 0)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + rotation + resolution_as_text + bytes(4)
    stored = opened(tmp_path, encode(COLOUR, "JPEG"))
    np.testing.assert_array_equal(opened(tmp_path, encode(COLOUR, "JPEG", exif=exif)), np.rot90(stored, -1))


@pytest.mark.parametrize(
    "content",
    [
        b"<html>404</html>",
        encode(noise(0, (64, 64, 3)), "JPEG")[:1500],
        encode(noise(0, (64, 64, 3)))[:1500],
        b"\0\0\0\x18ftypheic" + bytes(64),
        encode(COLOUR, "PCX"),
    ],
    ids=["web page", "half a jpeg", "half a png", "heic", "unlisted format"],
)
def test_an_unreadable_file_is_named(tmp_path, content):
    with refused(tmp_path / "photo.jpg", "Replace or remove"):
        opened(tmp_path, content, "photo.jpg")


@pytest.mark.parametrize(
    "pixels", [GREY.astype(np.float32), GREY.astype(np.int32) - 200, GREY.astype(np.int32)]
)
def test_pixels_of_unknown_range_are_refused(tmp_path, pixels):
    with refused("range is unknown"):
        opened(tmp_path, encode(pixels, "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"])
def test_damage_anywhere_gives_a_picture_or_a_message(tmp_path, format, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", 10_000)
    whole, rng, named = encode(COLOUR, format, exif=oriented(6)), np.random.default_rng(0), 0
    for _ in range(200):
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(min(200, len(whole)), size=2)] = rng.integers(256, size=2)
        path = write(tmp_path / "image", content.tobytes())
        assert is_image(str(path)) in (True, False)
        try:
            assert open_image(path).mode in ("L", "RGB")
        except UserError as error:
            assert str(path) in str(error)
            named += 1
    assert named


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = write(tmp_path / "huge", png(side, side, 8, 0, []))
    assert is_image(str(path))
    with refused(path, "80,000,000 pixels"):
        open_image(path)


def test_an_image_is_known_by_its_extension_or_its_content(tmp_path):
    assert is_image(str(write(tmp_path / "broken.JPEG", b"?")))
    assert is_image(str(write(tmp_path / "download", encode(COLOUR))))
    for text in (b"", b"file,label", b"BMW and Audi", b"P1 is the first patient"):
        assert not is_image(str(write(tmp_path / "notes.txt", text)))
