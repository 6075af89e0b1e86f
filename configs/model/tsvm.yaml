# @package _global_
# The transductive SVM. It sees the test texts only with protocol.transductive=true.
defaults:
  - svm
  - _self_

featurizer:
  ngrams: 1
  use_unlabeled: true

model:
  name: tsvm
  c: [1]
  unlabeled_weight: 3 # of all the unlabelled texts together, against all the labelled ones
  steps: 12 # of labelling and solving, while that weight rises
  ramp_start: 0.03 # the fraction of it in the first step
  tolerance: 1e-2
  stacking: false
