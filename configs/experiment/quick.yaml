# @package _global_
# Nearly the accuracy of `best` in under half its time: fewer members, on short planned schedules.
defaults:
  - override /model: ensemble

model:
  members:
    - >-
      simplified_cnn model.kernel_size=5 model.filters=192 model.embedding_dim=64
      model.word_dropout=0.15 vectors.token_budget=40000000 trainer.epochs=3
      trainer.batch_size=128 trainer.lr=5e-3 trainer.decay=linear trainer.averaging=false
    - logreg featurizer=binary featurizer.ngrams=3 featurizer.idf=ratio featurizer.norm=l2 featurizer.ending=30 model.c=10
    - bpnn trainer.epochs=3 trainer.lr=2e-2

self_training:
  rounds: 1
