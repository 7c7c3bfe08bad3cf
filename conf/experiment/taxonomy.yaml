# @package _global_
# The models that use CIFAR-100's tree, and their controls. It is for `hypexp compare`, which with -m
# compares them in few dimensions and then in many.
defaults:
  - override /dataset: cifar100
  - override /taxonomy: cifar100

experiment_name: taxonomy
models:
  - euclidean
  - euclidean loss=soft_labels
  - euclidean loss=hxe
  - prototype_euclidean
  - prototype_spherical
  - prototype_shuffled
  - prototype_hnn
metrics: [test/top1, test/mistake_severity]
model:
  embedding_dim: 128
search:
  # A fixed head cannot grow its logits, so it needs more room upwards than a learned one.
  scale: [0.5, 16]

hydra:
  sweeper:
    params:
      model.embedding_dim: 8,128
