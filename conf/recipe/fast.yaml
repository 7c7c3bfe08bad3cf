# @package _global_
# A good model in the least time. The values were chosen on CIFAR-10's validation images: see docs/fast-recipe.md.
backbone: airbench
dataset:
  alternate_flips: true
loss:
  label_smoothing: 0.2

epochs: "${hypexp.by:${dataset.name},{cifar10: 7, cifar100: 10, tiny_imagenet: 10, mnist: 3, else: 30}}"
batch_size: 250
optimizer: muon
lr: "${hypexp.by:${optimizer},{sgd: 0.2, else: 0.01}}"
momentum: "${hypexp.by:${optimizer},{sgd: 0.85, else: 0.6}}"
nesterov: true
weight_decay: "${hypexp.by:${optimizer},{sgd: 0.002, else: 0.01}}"
schedule: linear
warmup: 0
shrink_until: "${hypexp.by:${backbone},{airbench: 0.6, else: 0}}"
refresh_batches: 4
precision: auto
