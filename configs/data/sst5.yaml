# Socher et al. 2013, from 1 (very negative) to 5 (very positive)
name: sst5
language: en
source:
  file: trainDevTestTrees_PTB.zip
  unpacked: trees
  url: https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip
  sha256: 5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc
  rows: { train: 8544, validation: 1101, test: 2210 }
  ordered: true
  parts:
    - match: '(?P<split>train|dev|test)\.txt'
      format: trees
      encoding: utf-8
      labels: { 0: 1, 1: 2, 2: 3, 3: 4, 4: 5 }
