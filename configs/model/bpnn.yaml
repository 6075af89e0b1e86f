# @package _global_
# A back-propagation network with one small hidden layer.
defaults:
  - override /featurizer: tfidf

model:
  name: bpnn
  hidden_size: 16 # a list gives several layers
  activation: sigmoid # or relu, tanh
  dropout: 0.0
  scale_inputs: true # to a mean squared length of 1
  init_range: null # weights start within this of 0; null suits it to each layer

trainer:
  epochs: 100
  lr: 1e-2
  batch_size: 128
