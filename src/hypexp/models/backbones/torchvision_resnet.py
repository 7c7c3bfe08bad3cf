"""torchvision's ResNets, with a stem for small images if need be."""

from torch import nn

from hypexp import register


@register.backbone("resnet152", "ResNet-152", channels_last=True)
@register.backbone("resnet101", "ResNet-101", channels_last=True)
@register.backbone("resnet50", "ResNet-50", channels_last=True)
@register.backbone("resnet34", "ResNet-34", channels_last=True)
@register.backbone("resnet18", "ResNet-18", channels_last=True)
def torchvision_resnet(name: str, channels: int, stem: str) -> nn.Module:
    from torchvision.models import get_model

    network = get_model(name)
    size, stride = (7, 2) if stem == "imagenet" else (3, 1)
    network.conv1 = nn.Conv2d(channels, 64, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
    if stem != "imagenet":
        network.maxpool = nn.Identity()
    network.fc = nn.Identity()
    return network
