# @package _global_
# Episodes of 60 classes. An epoch shows each drawing in all four turns.
dataset:
  name: omniglot
  test_fraction: 0
backbone: conv4
loss:
  name: prototypical
fewshot:
  name: default

epochs: 2
batch_size: 240
optimizer: adam
lr: 0.003
schedule: cosine
refresh_batches: 8
precision: auto
