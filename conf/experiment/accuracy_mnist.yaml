# @package _global_
# The clipped paper's three models on MNIST.
defaults:
  - /paper: clipped
  - override /dataset: mnist

experiment_name: accuracy_mnist

hydra:
  sweeper:
    params:
      seed: range(5)
      model: euclidean,vanilla_hnn,clipped_hnn
