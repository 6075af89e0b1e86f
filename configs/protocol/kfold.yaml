# Cross-validation. A given test split is left unused.
name: kfold
folds: 10
validation: 0.1
seed: 0
transductive: false # true lets the test texts, without labels, join the unlabelled ones
labels: null # train on at most this many labelled texts, for learning curves
rest_unlabeled: false # true keeps the training texts beyond `labels`, as unlabelled ones
