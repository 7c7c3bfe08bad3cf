# @package _global_
# A head on a pretrained backbone's cached features. The values were chosen on validation images.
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
precision: auto
