from PIL.Image import Image

from hypexp import register


@register.augmentation("imagenet", "random resized crop and flip", crop_fraction=224 / 256)
def imagenet(picture: Image, size: int) -> Image:
    from torchvision import transforms

    return transforms.RandomHorizontalFlip()(transforms.RandomResizedCrop(size)(picture))
