# @package _global_
# The most accurate recipe that we found without a pretrained language model.
defaults:
  - override /model: ensemble

model:
  members:
    - - simplified_cnn model.kernel_size=5 model.word_dropout=0.15
      - simplified_cnn model.kernel_size=3 model.word_dropout=0.15
      - logreg featurizer=binary featurizer.ngrams=3 featurizer.idf=ratio featurizer.norm=l2 featurizer.ending=30 model.c=[3,10,30]
      - bpnn
    - if_large:
        - lstm
        - simplified_cnn model.filters=384
        - logreg featurizer=binary featurizer.ngrams=3 featurizer.idf=ratio featurizer.norm=l2 featurizer.ending=30 model.c=3
        - nbsvm model.c=10

self_training:
  rounds: 1
