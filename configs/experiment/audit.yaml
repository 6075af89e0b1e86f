# @package _global_
# The quick linear model with which `sentlab audit` looks for wrong labels.
defaults:
  - override /model: logreg

featurizer:
  binary: true
  idf: ratio

model:
  c: 20

protocol:
  validation: 0 # there is nothing to choose

trainer:
  class_weights: null # so that the probabilities reflect how rare a class is
