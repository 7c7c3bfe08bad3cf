# @package _global_
# A penalty on the features' norm against clipping: table 8 of the clipped supplement.
defaults:
  - /paper: clipped
  - override /dataset: cifar10
  - override /model: vanilla_hnn

experiment_name: norm_penalty
dataset:
  # The paper does not give the penalty's weight, so the report chooses it on these images.
  val_fraction: 0.1

hydra:
  sweeper:
    params:
      seed: range(3)
      dataset: cifar10,cifar100
      model: >-
        {name:vanilla_hnn},
        {name:clipped_hnn,clip:true},
        {name:penalised_hnn,norm_penalty:0.001},
        {name:penalised_hnn,norm_penalty:0.01},
        {name:penalised_hnn,norm_penalty:0.1}
