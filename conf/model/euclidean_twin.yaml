# @package _global_
# The Poincaré ResNet's shape in Euclidean layers, and the short recipe that all three networks share.
# It leaves the number of epochs to the data set, except on CIFAR. `recipe=authors` is the paper's.
model:
  name: euclidean_twin
  network: twin
  head: linear
  embedding_dim: null
backbone: null
c: 0.1
dataset:
  mean: [0.5]
  std: [0.5]

optimizer: adam
lr: 0.01
weight_decay: 1.0e-4
schedule: cosine
warmup: 1
# While the rate is high, moving averages trail the weights by several points of accuracy.
refresh_batches: 8
