# @package _global_
# The control that separates the tree from a fixed head: the classes are dealt to its leaves at random.
defaults:
  - prototype_hnn
  - _self_

model:
  name: prototype_shuffled
taxonomy:
  shuffle: true
