# @package _global_
# Two LSTM layers over whole texts.
defaults:
  - override /featurizer: tokens

model:
  name: lstm
  embedding_dim: 100
  hidden_size: [32, if_large: 64]
  layers: [2, if_large: 1]
  bidirectional: false
  pooling: max # or last, mean
  dropout: 0.05 # between the layers and before the output
  vectors: ${vectors}
  word_dropout: [0.0, if_large: 0.1] # the share that training replaces by the unknown word
  freeze_vectors: false
  vector_lr_scale: [0.03, if_large: 0.1] # a multiple of trainer.lr

trainer:
  lr: 1e-2
  epochs: [30, if_large: 3]
  decay: [false, if_large: linear]
  averaging: [true, if_large: false]
  validations: [1, if_large: 2]
  label_smoothing: [0.35, if_large: 0.0]
  neighbor_smoothing: [0.0, if_large: 0.1]
  patience: 2 # it may stall for an epoch before it finds its stride
