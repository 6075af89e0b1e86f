# @package _global_
# The LSTM, first trained to predict the next word. `sentlab generate` samples from it.
defaults:
  - lstm
  - _self_

model:
  name: lstm_lm
  hidden_size: 64
  pretrain:
    epochs: 30
    batch_size: 32
    lr: 5e-3
    optimizer: adam # any key of the trainer's schedule can be added here
    adam_beta1: 0.9
    adam_beta2: 0.999
    adam_epsilon: 1e-8
    sparse_adam: true
    patience: 1
    patience_steps: 100
  pretrain_tokens: 20_000_000 # on a large corpus this cuts the epochs, though never below one
  pretrain_dropout: 0.0
  initialize_classifier: true # from the language model's weights
