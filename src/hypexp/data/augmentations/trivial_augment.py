from PIL.Image import Image
from torchvision import transforms

from hypexp import register


@register.augmentation("trivial_augment", "TrivialAugment")
def trivial_augment(picture: Image) -> Image:
    return transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)(picture)
