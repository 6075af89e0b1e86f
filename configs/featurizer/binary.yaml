# 1 where a text has the word or n-gram.
defaults:
  - /bag@_here_
  - _self_
name: binary
binary: true
sublinear: false
idf: null # or as in tfidf
norm: null
