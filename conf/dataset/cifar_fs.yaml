# @package _global_
# Episodes of 30 classes.
defaults:
  - omniglot
  - _self_

dataset:
  name: cifar_fs

epochs: 30
batch_size: 120
