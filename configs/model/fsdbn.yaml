# @package _global_
# The deep belief network on selected features (Xiang, Yang & Silamu 2019).
defaults:
  - dbn
  - _self_

featurizer:
  select: chi
  keep: 0.2

model:
  name: fsdbn
