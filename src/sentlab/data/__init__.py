"""Load data files into a labelled corpus, and split the corpus into folds."""
