# @package _global_
# Episodes of 30 classes. In three epochs, this recipe gains 13 points over that of Omniglot, on the
# validation classes.
defaults:
  - /recipe/fast
  - _self_

dataset:
  name: cifar_fs
  test_fraction: 0
  augment: shift_flip
loss:
  name: prototypical
  shots: 4
  queries: 4
  temperature: 0.15
fewshot:
  name: default

epochs: 6
batch_size: 240
