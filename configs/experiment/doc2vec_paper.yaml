# @package _global_
# PV-DM with an MLP; add model=logreg for the other classifier. The source also trains its
# vectors on the test texts, which is protocol.transductive=true.
defaults:
  - override /data: imdb
  - override /featurizer: doc2vec
  - override /model: mlp

protocol:
  validation: 0.3

tokenizer:
  letters_only: true

featurizer:
  method: dm
  dim: 400
  window: 10
  sample: 1e-4
  lr: 0.025
  min_count: 1
  max_words: null
  epochs: 20
  token_budget: 1_000_000_000
  inference_epochs: 20

model:
  scale_inputs: false

trainer:
  optimizer: rmsprop
  lr: 1e-3
  batch_size: 512
  epochs: 15
  patience: null
  averaging: false
