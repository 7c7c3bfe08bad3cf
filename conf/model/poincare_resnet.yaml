# @package _global_
# Without the temperature, which was chosen on validation images, the logits are too small to learn quickly.
defaults:
  - euclidean_twin
  - _self_

model:
  name: poincare_resnet
  network: poincare
  head: hnnpp
  temperature: 0.25
