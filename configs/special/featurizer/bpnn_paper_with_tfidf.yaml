# @package _global_
featurizer:
  idf: plain
  norm: length
