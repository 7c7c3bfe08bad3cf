# @package _global_
# The temperature was chosen on validation images: see docs/results.md.
defaults:
  - euclidean_twin
  - _self_

model:
  name: poincare_resnet
  network: poincare
  head: hnnpp
  temperature: 0.25
