# @package _global_
# The Poincaré ResNet and its twins as van Spengler, Berkhout and Mettes build and train them.
model:
  norm: midpoint
  init: identity
  temperature: 1
  bias_lr_factor: 1

epochs: 100
batch_size: 128
optimizer: adam
lr: 0.001
weight_decay: 1.0e-4
schedule: constant
warmup: 0
