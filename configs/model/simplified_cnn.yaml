# @package _global_
# The simplified CNN of Hua, Zhong, Li & Chen.
defaults:
  - override /featurizer: tokens

featurizer:
  max_words: [30000, if_large: 80000]

vectors:
  token_budget: [50_000_000, if_large: 10_000_000] # the labels teach the rest

model:
  name: simplified_cnn
  embedding_dim: [100, if_large: 64]
  filters: [256, if_large: 160]
  kernel_size: [3, if_large: 5]
  activation: relu # or tanh
  pooling: max # or mean, or max_mean for both side by side
  vectors: ${vectors}
  word_dropout: [0.0, if_large: 0.1] # the share that training replaces by the unknown word
  freeze_vectors: false
  vector_lr_scale: [0.3, if_large: 1.0] # a multiple of trainer.lr

trainer:
  epochs: [30, if_large: 2]
  batch_size: [64, if_large: 512]
  lr: [2e-3, if_large: 8e-3]
  decay: [false, if_large: linear]
  averaging: [true, if_large: false]
  validations: [1, if_large: 2]
  label_smoothing: [0.35, if_large: 0.0]
  neighbor_smoothing: [0.0, if_large: 0.1]
