# Pool the given splits, and draw them again at their own sizes.
name: reshuffle
test: null # a share; null keeps the given size, or takes 0.2
validation: 0.1 # a share of the rest
seed: 0
transductive: false # true lets the test texts, without labels, join the unlabelled ones
labels: null # train on at most this many labelled texts, for learning curves
rest_unlabeled: false # true keeps the training texts beyond `labels`, as unlabelled ones
