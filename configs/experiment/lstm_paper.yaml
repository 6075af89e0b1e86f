# @package _global_
# Two LSTM layers of 32 units on 10,000 words, with 10,000 reviews held out for validation.
defaults:
  - override /data: imdb
  - override /model: lstm

protocol:
  validation: 0.4

featurizer:
  subwords: false
  max_words: 10000

vectors:
  source: random

model:
  embedding_dim: 32
  hidden_size: 32
  layers: 2
  word_dropout: 0.0
  pooling: last
  dropout: 0.5
  vector_lr_scale: 1.0

trainer:
  optimizer: rmsprop
  lr: 1e-3
  batch_size: 128
  epochs: 10
  patience: null
  decay: false
  validations: 1
  neighbor_smoothing: 0.0
  label_smoothing: 0.0
  averaging: false
