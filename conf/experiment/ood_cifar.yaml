# @package _global_
# OOD detection with the softmax and energy scores: tables 1 to 4 of the clipped supplement.
defaults:
  - /paper: clipped
  - override /dataset: cifar10
  - override /ood: default

experiment_name: ood_cifar
ood:
  scores: all
  # The paper's six, without the other CIFAR, so that the means compare.
  sets: [isun, places365, textures, svhn, lsun_crop, lsun_resize]

hydra:
  sweeper:
    params:
      seed: range(3)
      dataset: cifar10,cifar100
      model: euclidean,vanilla_hnn,clipped_hnn
