# @package _global_
# The last three settings were chosen on validation images: see docs/results.md.
defaults:
  - euclidean_twin
  - _self_

model:
  name: poincare_resnet
  network: poincare
  head: hnnpp
  norm: tangent
  temperature: 0.25
  bias_lr_factor: 0.15
