# @package _global_
# A linear support vector machine.
defaults:
  - override /featurizer: tfidf

model:
  name: svm
  loss: squared_hinge
  c: [0.1, 0.3, 1] # the weight of the loss against the penalty; the validation score chooses
  scale_inputs: true # to a mean squared length of 1
  tolerance: 1e-3
  max_passes: 200
