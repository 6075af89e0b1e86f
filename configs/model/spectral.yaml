# @package _global_
# Spectral learning (Kamvar et al. 2003). It sees the test texts only with protocol.transductive=true.
defaults:
  - override /featurizer: tfidf

featurizer:
  ngrams: 1
  use_unlabeled: true

model:
  name: spectral
  neighbours: 20
  extra_dimensions: 10 # eigenvectors, beyond one for each class
  max_texts: 5000 # in the graph; more are sampled
  c: 10 # of the logistic regression on the eigenvectors
