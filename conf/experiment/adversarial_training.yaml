# @package _global_
# Trained against a small FGSM attack and tested against larger ones: table 6 and figure 2 of the clipped
# supplement.
defaults:
  - /paper: clipped
  - override /dataset: mnist
  - override /adversarial: fgsm
  - override /attack: fgsm

experiment_name: adversarial_training
eps: [0.1, 0.2, 0.3]
adversarial:
  eps: 0.05
attack:
  audit: true
  # The paper's figures are FGSM's own. The audit's worst case stands beside them.
  worst_case: false

hydra:
  sweeper:
    params:
      seed: range(3)
      model: euclidean,vanilla_hnn,clipped_hnn
