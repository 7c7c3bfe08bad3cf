# @package _global_
# The airbench network on the ball. Its twin is model=euclidean with backbone=airbench.
model:
  name: poincare_airbench
  network: poincare_airbench
  head: hnnpp
  embedding_dim: null
  temperature: 0.5
