# @package _global_
# A comparison trains some forty models, and the first one that a user tries should take minutes.
epochs: 12
