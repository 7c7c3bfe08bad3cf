# @package _global_
defaults:
  - euclidean_twin
  - _self_

model:
  name: hyperbolic_head_twin
  head: hnnpp
