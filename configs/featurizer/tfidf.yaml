# Counts times inverse document frequency.
defaults:
  - /bag@_here_
  - _self_
name: tfidf
binary: false
sublinear: true # 1 + ln(count)
# smooth is 1 + ln((N + 1) / (df + 1)); plain is ln(N / (df + 1)); ratio is the size of naive
# Bayes' log-count ratio
idf: smooth
norm: l2 # or length, null
