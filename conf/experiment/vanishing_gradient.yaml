# @package _global_
# The backbone's gradient over training, with and without clipping and the Riemannian factor.
defaults:
  - /paper: clipped
  - override /dataset: mnist

experiment_name: vanishing_gradient
# One optimiser for every arm, whose steps follow the size of the gradient.
optimizer: sgd
lr: 0.03

hydra:
  sweeper:
    params:
      seed: range(3)
      model: vanilla_hnn,clipped_hnn
      model.riemannian_gradient: true,false
