# @package _global_
# A softmax temperature against clipping: figure 3 of the clipped supplement.
defaults:
  - /paper: clipped
  - override /dataset: mnist
  - override /model: vanilla_hnn

experiment_name: temperature
# One optimiser for every arm, whose steps follow the size of the gradient.
optimizer: sgd
lr: 0.03

hydra:
  sweeper:
    params:
      seed: range(10)
      model.embedding_dim: 2,64
      # Listed, not crossed: the clipped model is needed at one temperature only.
      model: >-
        {name:clipped_hnn,clip:true},
        {temperature:0.05},{temperature:0.1},{temperature:0.2},{temperature:0.5},{temperature:1},{temperature:2}
