# @package _global_
# Chosen for the clipped model with dataset.val_fraction=0.1. Adam's rates from 0.002 to 0.012 did alike.
dataset:
  name: mnist
backbone: lenet
model:
  embedding_dim: 64

epochs: 12
batch_size: 128
optimizer: adam
lr: 0.005
