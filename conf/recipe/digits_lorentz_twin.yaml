# @package _global_
# ResNet-18's shape would shrink 8 × 8 pixels to one.
model:
  depth: 8
  widths: [16, 32, 64]
