# The dataset's own splits; any that it lacks is drawn from its training rows.
name: holdout
test: 0.2
validation: 0.1
seed: 0 # apart from the model's seed, so that runs pair up
transductive: false # true lets the test texts, without labels, join the unlabelled ones
labels: null # train on at most this many labelled texts, for learning curves
rest_unlabeled: false # true keeps the training texts beyond `labels`, as unlabelled ones
