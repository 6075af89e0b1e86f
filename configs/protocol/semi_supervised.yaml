# Xiang, Yang & Silamu 2019: in each round, half of one fold is labelled and half is the test.
# The other folds are unlabelled. There is no validation split.
name: semi_supervised
folds: 10
per_class: 1500 # or as many as the smallest class has
seed: 0
transductive: false # true lets the test texts, without labels, join the unlabelled ones
labels: null # train on at most this many labelled texts, for learning curves
rest_unlabeled: false # true keeps the training texts beyond `labels`, as unlabelled ones
