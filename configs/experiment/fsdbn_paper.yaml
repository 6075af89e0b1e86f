# @package _global_
# Xiang, Yang & Silamu 2019. model=dbn gives their plain rival.
defaults:
  - override /data: hotel
  - override /model: fsdbn
  - override /protocol: semi_supervised

featurizer:
  subwords: false
  drop_top: 0.02
  keep: 0.3

model:
  hidden_size: [100, 100, 200]
  dropout: 0.0
  pretrained_lr_scale: 1.0
  rbm:
    epochs: 30
    lr: 0.1
    texts: unlabeled

trainer:
  optimizer: sgd
  momentum: 0.9
  lr: 0.1
  loss: exponential
  epochs: 30
  label_smoothing: 0.0
  averaging: false
