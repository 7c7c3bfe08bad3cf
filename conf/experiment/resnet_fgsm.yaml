# @package _global_
# FGSM with running and with batch statistics: figure 1 of the Poincaré ResNet supplement.
defaults:
  - override /dataset: cifar10
  - override /model: poincare_resnet
  - override /recipe: authors
  - override /attack: fgsm

experiment_name: resnet_fgsm
# The authors' 0.8/255 to 3.2/255 are on inputs in [-1, 1], so half that in pixels.
eps: [0, 0.4/255, 0.8/255, 1.2/255, 1.6/255]
attack:
  # The paper's figures are FGSM's own, even where batch statistics mask the gradient.
  worst_case: false

hydra:
  sweeper:
    params:
      seed: range(3)
      model: euclidean_twin,hyperbolic_head_twin,poincare_resnet
      statistics: running,batch
