# Maas et al. 2011
name: imdb
language: en
source:
  file: aclImdb_v1.tar.gz
  unpacked: aclImdb
  url: https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz
  sha256: c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe
  rows: { train: 25000, test: 25000, unlabeled: 50000 }
  parts:
    - match: '(?P<split>train|test)/(?P<label>pos|neg)/[^/]+\.txt'
      format: document
      encoding: utf-8
      labels: { neg: negative, pos: positive }
    - { match: 'train/unsup/[^/]+\.txt', format: document, encoding: utf-8, role: unlabeled }
    # The Kaggle form
    - { match: '.*\.csv', format: delimited, delimiter: ",", encoding: utf-8 }
