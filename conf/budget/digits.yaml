# @package _global_
# A comparison trains some two hundred models, and the first one that a user tries should take minutes.
epochs: 10
batch_size: 64
trials: 10
