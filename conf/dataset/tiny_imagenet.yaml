# @package _global_
defaults:
  - cifar10
  - _self_

dataset:
  name: tiny_imagenet
