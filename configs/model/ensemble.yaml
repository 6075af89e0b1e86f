# @package _global_
# Several models, weighted by how they do on the validation data.
defaults:
  - override /featurizer: raw

model:
  name: ensemble
  members: [simplified_cnn, nbsvm] # each a model, then any overrides: 'svm featurizer=tf'
  evenness: 20 # how hard the weights are pulled towards equal ones
