# @package _global_
# The character CNN of Zhang, Zhao & LeCun 2015. Their small one has 256 filters and 1,024 units.
defaults:
  - override /featurizer: chars

data:
  phrases: false # SST's phrases take ten times as long

model:
  name: char_cnn
  length: 1014 # characters
  filters: 64
  hidden_size: 256
  dropout: 0.5
  upper_lr_scale: 0.1 # the layers after the first learn at this multiple of trainer.lr
  init_std: 0.05 # of the first layer's weights
  upper_init_scale: 0.2 # later convolutions start at the identity plus this multiple of PyTorch's initialisation

trainer:
  lr: 5e-3
  precision: bfloat16
  patience: 3
