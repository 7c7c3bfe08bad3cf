# @package _global_
# The control for a model whose features all reach the clip: every feature vector has length 1.
model:
  name: spherical
  head: spherical
