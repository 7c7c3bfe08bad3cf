# @package _global_
model:
  name: clipped_hnn
  head: ganea
  clip: true
