# @package _global_
# Hua, Zhong, Li & Chen: pooled and redrawn splits, and none of our training aids.
defaults:
  - override /data: imdb
  - override /model: simplified_cnn
  - override /protocol: reshuffle

featurizer:
  subwords: false
  max_words: 30000

vectors:
  token_budget: 50_000_000

model:
  embedding_dim: 100
  filters: 256
  kernel_size: 3
  word_dropout: 0.0
  vector_lr_scale: 1.0

trainer:
  epochs: 30
  batch_size: 64
  decay: false
  validations: 1
  neighbor_smoothing: 0.0
  lr: 1e-3
  label_smoothing: 0.0
  averaging: false
