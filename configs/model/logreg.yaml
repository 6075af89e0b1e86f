# @package _global_
# Logistic regression.
defaults:
  - override /featurizer: tfidf

model:
  name: logreg
  loss: logistic
  # The weight of the loss against the penalty; the validation score chooses.
  c: [[1, 10, 100], if_large: [1, 3, 10]]
  scale_inputs: true # to a mean squared length of 1
  tolerance: 1e-3
  max_passes: [200, if_large: 4]
  stacking: [false, if_large: true] # combine the scores of the classes on held-out texts
  stacking_fraction: 0.04 # of the training texts are held out,
  max_stacking_texts: 10_000 # or this many
