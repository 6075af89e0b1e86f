# @package _global_
# The fastest useful model: an SVM with one cost, and on large data one pass.
defaults:
  - override /model: svm

featurizer:
  sample_tokens: 5_000_000

model:
  c: [0.3, if_large: 0.1]
  max_passes: [200, if_large: 1]
