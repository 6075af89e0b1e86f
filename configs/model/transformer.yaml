# @package _global_
# A pretrained encoder, fine-tuned whole. It needs the `transformers` extra.
defaults:
  - override /featurizer: raw

data:
  phrases: false # SST's phrases take five times as long

model:
  name: transformer
  encoder: distilbert/distilbert-base-uncased # a Hugging Face id, or a folder
  revision: null # a commit, tag or branch; null is the commit that we measured, or else the latest
  prompt: null # goes before each text; null is the encoder's own
  max_length: 256 # of its own tokens
  pooling: auto # the encoder's own, or else the token that sums up the text; or first, last or mean
  last_layers: 1 # how many layers' pooled outputs are averaged
  int16: true # predict in 16 bits: integers for BERTs and RoBERTas on x86, bfloat16 on a GPU
  dropout: 0.1
  output_lr_scale: 20 # the new layer learns at this multiple of trainer.lr

trainer:
  epochs: 2
  batch_size: 32
  lr: 5e-5
  precision: bfloat16
  decay: true
  averaging: false
