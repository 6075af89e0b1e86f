# @package _global_
# A linear model on naive Bayes' log-count ratios.
defaults:
  - override /featurizer: binary

featurizer:
  ngrams: 3

model:
  name: nbsvm
  loss: logistic # or squared_hinge
  alpha: 1.0 # smoothing of the counts
  # The weight of the loss against the penalty; the validation score chooses.
  c: [[1, 3, 10, 100, 1000], if_large: [3, 10, 30]]
  scale_inputs: true # to a mean squared length of 1
  tolerance: 1e-3
  max_passes: [200, if_large: 4]
  stacking: [false, if_large: true] # combine the scores of the classes on held-out texts
  stacking_fraction: 0.04 # of the training texts are held out,
  max_stacking_texts: 10_000 # or this many
