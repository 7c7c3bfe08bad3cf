# @package _global_
# Four heads on MNIST, with one grid of rates and temperatures. The report chooses on the validation images.
# The temperatures are a factor of four apart, as a ball's logits and a linear head's are.
defaults:
  - override /dataset: mnist

experiment_name: fair_comparison
optimizer: sgd
dataset:
  val_fraction: 0.1

hydra:
  sweeper:
    params:
      seed: range(3)
      model: euclidean,clipped_euclidean,vanilla_hnn,clipped_hnn
      lr: 0.003,0.01,0.03,0.1,0.3
      model.temperature: 0.25,1,4
