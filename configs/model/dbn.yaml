# @package _global_
# A deep belief network: stacked RBMs, then supervised fine-tuning.
defaults:
  - override /featurizer: binary

featurizer:
  ngrams: 1
  min_count: 1
  max_words: 50000 # every step visits each of them
  use_unlabeled: true

model:
  name: dbn
  hidden_size: [100, 100, 200]
  dropout: 0.0
  pretrained_lr_scale: 0.3 # the RBMs' weights are fine-tuned at this multiple of trainer.lr
  rbm:
    epochs: 30
    batch_size: 32
    lr: 0.2
    init_std: 0.01 # of the weights
    gibbs_steps: 1 # the k of CD-k
    texts: all # the labelled and unlabelled training texts; or unlabeled

trainer:
  lr: 3e-3
  batch_size: 16
  patience: 3
