# @package _global_
# How Guo et al. train their hyperbolic head: the backbone gets the Riemannian gradient, and the classes'
# points move freely, at the full rate.
model:
  riemannian_gradient: true
  point_lr_factor: 1
  point_limit: 0
# They score unfamiliar images by the logits as they are.
ood:
  centre_logits: false
