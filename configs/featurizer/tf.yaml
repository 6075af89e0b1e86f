# Counts, divided by their sum in the text.
defaults:
  - /bag@_here_
  - _self_
name: tf
binary: false
sublinear: true # 1 + ln(count)
idf: null
norm: length # or l2, null
