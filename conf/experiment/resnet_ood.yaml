# @package _global_
# OOD detection by the Poincaré ResNet and its two twins.
defaults:
  - override /dataset: cifar10
  - override /model: poincare_resnet
  - override /recipe: authors
  - override /ood: default

experiment_name: resnet_ood
ood:
  scores: all
  centre_logits: false
  sets: [places365, svhn, textures]

hydra:
  sweeper:
    params:
      seed: range(3)
      model: euclidean_twin,hyperbolic_head_twin,poincare_resnet
      model.depth: 20,32
