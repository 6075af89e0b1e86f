# Socher et al. 2013, without the neutral class
name: sst2
language: en
source:
  file: trainDevTestTrees_PTB.zip
  unpacked: trees
  url: https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip
  sha256: 5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc
  rows: { train: 6920, validation: 872, test: 1821 }
  parts:
    - match: '(?P<split>train|dev|test)\.txt'
      format: trees
      encoding: utf-8
      labels: { 0: negative, 1: negative, 2: null, 3: positive, 4: positive }
