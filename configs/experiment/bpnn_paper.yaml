# @package _global_
# Ten sigmoid units, squared error and per-sample SGD, on 30,000 / 10,000 / 10,000 reviews.
defaults:
  - override /data: imdb
  - override /featurizer: tf
  - override /model: bpnn
  - override /protocol: reshuffle

protocol:
  test: 0.2
  validation: 0.25

tokenizer:
  stop_words: true
  letters_only: true
  stem: true

featurizer:
  subwords: false
  ngrams: 1
  min_count: 10
  max_count: 3000
  sublinear: false

model:
  hidden_size: 10
  scale_inputs: false
  init_range: 1.0

trainer:
  optimizer: sgd
  loss: squared_error
  lr: 0.1
  batch_size: 1
  epochs: 100
  patience: null
  averaging: false
