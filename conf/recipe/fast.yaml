# @package _global_
# A good model in the least time. docs/fast-recipe.md shows what each value saves.
# ${hypexp.by:KEY,{A: 1, else: 2}} is 1 if KEY is A, and otherwise 2.
backbone: airbench
dataset:
  # Only for the sets that are mirrored anyway. The others keep their own augmentation.
  augment: >-
    ${hypexp.by:${dataset.name},{cifar10: shift_flip, cifar100: shift_flip, tiny_imagenet: shift_flip,
    folder: shift_flip, table: shift_flip, else: null}}
  alternate_flips: true
loss:
  # It pays only where the network learns its training images by heart.
  label_smoothing: "${hypexp.by:${dataset.name},{cifar10: 0, cifar100: 0, tiny_imagenet: 0, mnist: 0, else: 0.2}}"

# Any other set may be small, and then needs more and smaller steps.
epochs: "${hypexp.by:${dataset.name},{cifar10: 7, cifar100: 7, tiny_imagenet: 7, mnist: 3, else: 30}}"
batch_size: "${hypexp.by:${dataset.name},{cifar10: 400, cifar100: 400, tiny_imagenet: 400, mnist: 400, else: 64}}"
optimizer: muon
# Under SGD, CIFAR's large batches bear a higher rate, and Poincaré convolutions need a lower one.
lr: >-
  ${hypexp.by:${optimizer},{else: 0.008, sgd: ${hypexp.by:${model.network},{
  poincare_airbench: 0.1,
  else: ${hypexp.by:${dataset.name},{cifar10: 0.8, cifar100: 0.8, else: 0.4}}}}}}
warmup: "${hypexp.by:${optimizer},{sgd: 1, else: 0}}"
momentum: 0.8
nesterov: true
weight_decay: 0.002
schedule: linear
shrink_until: "${hypexp.by:${backbone},{airbench: 0.5, else: 0}}"
refresh_batches: 4
precision: auto
