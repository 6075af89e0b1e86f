# @package _global_
# Multinomial naive Bayes.
defaults:
  - override /featurizer: binary

model:
  name: naive_bayes
  alpha: [0.01, 0.1, 0.3, 1, 3] # smoothing; the validation score chooses
