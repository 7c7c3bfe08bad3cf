# @package _global_
# The clipped paper's three models on CIFAR-10 and CIFAR-100.
defaults:
  - /paper: clipped
  - override /dataset: cifar10

experiment_name: accuracy_cifar

hydra:
  sweeper:
    params:
      seed: range(3)
      dataset: cifar10,cifar100
      model: euclidean,vanilla_hnn,clipped_hnn
