# @package _global_
# Accuracy against the clip radius: figure 1 of the clipped supplement.
defaults:
  - /paper: clipped
  - override /dataset: mnist
  - override /model: clipped_hnn

experiment_name: clip_radius
# One optimiser for every arm, whose steps follow the size of the gradient.
optimizer: sgd
lr: 0.03

hydra:
  sweeper:
    params:
      seed: range(5)
      r: 0.1,0.3,0.5,1,2,3,5,10
