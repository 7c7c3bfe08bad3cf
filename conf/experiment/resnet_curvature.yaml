# @package _global_
# The Poincaré ResNet's accuracy against its curvature. c also caps the logits' norm, at
# max_theta / (2 √c temperature), so the temperatures give each c the others' caps: √10 apart, as those are.
defaults:
  - override /dataset: cifar10
  - override /model: poincare_resnet
  - override /recipe: authors

experiment_name: resnet_curvature

hydra:
  sweeper:
    params:
      seed: range(3)
      c: 0.01,0.1,1
      model.temperature: 0.316,1,3.16
