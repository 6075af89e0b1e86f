# @package _global_
# The hybrid deep belief network (Zhou, Chen & Wang 2014): RBMs under a convolutional RBM.
defaults:
  - dbn
  - _self_

model:
  name: hdbn
  hidden_size: [100, 100]
  groups: 4 # of the convolutional RBM, each with one filter
  kernel_size: 5
