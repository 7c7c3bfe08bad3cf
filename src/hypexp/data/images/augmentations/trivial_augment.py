from PIL.Image import Image

from hypexp import register


@register.augmentation("trivial_augment", "TrivialAugment")
def trivial_augment(picture: Image) -> Image:
    from torchvision import transforms

    return transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)(picture)
