import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from hypexp.data.images.pixels import ImageFormat
from tests.data.helpers import noise


@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (32, 32), (17, 90), (1, 1), (257, 256), (3, 401)])
@pytest.mark.parametrize(("size", "resized"), [(32, 32), (224, 256), (7, 8)])
def test_centre_crop_is_torchvisions(shape, size, resized):
    image = Image.fromarray(noise(shape, (*shape, 3)))
    expected = transforms.CenterCrop(size)(transforms.Resize(resized)(image))
    ours = ImageFormat(size, 3, size / resized).centre(image)
    # Pillow holds the box's edges as float32, which can move a rounding.
    np.testing.assert_allclose(ours.transpose(1, 2, 0).astype(int), np.asarray(expected), atol=1, rtol=0)


def test_an_image_of_the_right_size_is_untouched():
    pixels = noise(0, (9, 9, 3))
    np.testing.assert_array_equal(
        ImageFormat(9, 3).centre(Image.fromarray(pixels)), pixels.transpose(2, 0, 1)
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_gives_the_same_pixels_saved_as_grey_or_as_colour(channels):
    grey, image_format = Image.fromarray(noise(0, (20, 31))), ImageFormat(8, channels)
    assert image_format.centre(grey).shape == (channels, 8, 8)
    np.testing.assert_array_equal(image_format.centre(grey), image_format.centre(grey.convert("RGB")))


def test_colour_becomes_grey_by_luma():
    assert ImageFormat(1, 1).centre(Image.new("RGB", (4, 4), (255, 0, 0))).item() == round(0.299 * 255)
