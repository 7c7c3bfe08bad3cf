# @package _global_
# Batch norm about the Poincaré midpoint against the Fréchet mean: accuracy and time.
defaults:
  - override /dataset: cifar10
  - override /model: poincare_resnet
  - override /recipe: authors

experiment_name: resnet_norm

hydra:
  sweeper:
    params:
      seed: range(3)
      model.norm: midpoint,frechet
      model.depth: 20,32
