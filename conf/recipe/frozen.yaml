# @package _global_
# A head on a pretrained backbone's cached features. Chosen on validation images: see docs/configuration.md.
model:
  freeze: true
dataset:
  augment: none

epochs: 10
batch_size: 64
optimizer: adamw
lr: 0.01
weight_decay: 0.01
schedule: cosine
