# @package _global_
# A good model in the least time. The values were chosen on CIFAR-10's validation images: see docs/fast-recipe.md.
backbone: airbench
dataset:
  # Only for the sets that are mirrored anyway. The others keep their own augmentation.
  augment: "${hypexp.by:${dataset.name},{cifar10: shift_flip, cifar100: shift_flip, tiny_imagenet: shift_flip,
    folder: shift_flip, table: shift_flip, else: null}}"
  alternate_flips: true
loss:
  label_smoothing: 0.2

epochs: "${hypexp.by:${dataset.name},{cifar10: 7, cifar100: 10, tiny_imagenet: 10, mnist: 3, else: 30}}"
batch_size: 250
optimizer: muon
lr: "${hypexp.by:${optimizer},{sgd: 0.2, else: 0.01}}"
momentum: 0.8
nesterov: true
weight_decay: "${hypexp.by:${optimizer},{sgd: 0.002, else: 0.01}}"
schedule: linear
warmup: 0
shrink_until: "${hypexp.by:${backbone},{airbench: 0.6, else: 0}}"
refresh_batches: 4
precision: auto
