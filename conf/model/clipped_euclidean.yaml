# @package _global_
# The control that separates clipping from geometry: clipped_hnn in the limit c → 0.
model:
  name: clipped_euclidean
  head: flat
  clip: true
