# @package _global_
# The Poincaré ResNet against its two twins, at each depth and width.
defaults:
  - override /dataset: cifar10
  - override /model: poincare_resnet
  - override /recipe: authors

experiment_name: resnet_sizes

hydra:
  sweeper:
    params:
      seed: range(3)
      model: euclidean_twin,hyperbolic_head_twin,poincare_resnet
      model.depth: 20,32
      model.widths: "[4,8,16],[8,16,32],[16,32,64]"
