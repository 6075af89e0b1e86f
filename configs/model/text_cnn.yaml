# @package _global_
# The CNN of Kim 2014, with filters of several widths and dropout.
defaults:
  - override /featurizer: tokens

model:
  name: text_cnn
  embedding_dim: 100
  filters: 100 # of each width
  kernel_sizes: [3, 4, 5]
  dropout: 0.5
  vectors: ${vectors}
  word_dropout: 0.0 # the share of words that training replaces by the unknown word
  freeze_vectors: false
  vector_lr_scale: 0.3 # a multiple of trainer.lr

trainer:
  lr: 2e-3
  label_smoothing: 0.35
