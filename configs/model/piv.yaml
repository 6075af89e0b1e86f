# @package _global_
# Co-training on personal and impersonal views (Li et al. 2010).
defaults:
  - override /featurizer: views

featurizer:
  ngrams: 1
  use_unlabeled: true

model:
  name: piv
  loss: logistic
  c: [10]
  rounds: 10
  share: 0.8 # of the unlabelled texts get a label, over all the rounds
  scale_inputs: true # to a mean squared length of 1
  tolerance: 1e-2
  max_passes: 200
  stacking: false
