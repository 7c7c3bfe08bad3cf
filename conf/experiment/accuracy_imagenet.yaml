# @package _global_
# The clipped paper's three models on ImageNet.
defaults:
  - /paper: clipped
  - override /dataset: imagenet

experiment_name: accuracy_imagenet

hydra:
  sweeper:
    params:
      model: euclidean,vanilla_hnn,clipped_hnn
