# @package _global_
# A multi-layer perceptron.
defaults:
  - override /featurizer: doc2vec

model:
  name: mlp
  hidden_size: [64, 128, 16]
  activation: relu # or sigmoid, tanh
  dropout: 0.2
  scale_inputs: true # to a mean squared length of 1
  init_range: null # weights start within this of 0; null suits it to each layer

trainer:
  lr: 2e-3
  batch_size: 128
  patience: 3
