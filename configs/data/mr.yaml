# Pang & Lee 2005. It has no official split; papers use protocol=kfold.
name: mr
language: en
source:
  file: rt-polaritydata.tar.gz
  unpacked: rt-polaritydata
  url: https://www.cs.cornell.edu/people/pabo/movie-review-data/rt-polaritydata.tar.gz
  sha256: a05befe52aafda71d458d188a1c54506a998b1308613ba76bbda2e5029409ce9
  rows: { train: 10662 }
  parts:
    - match: 'rt-polarity\.(?P<label>pos|neg)'
      format: lines
      encoding: cp1252
      labels: { neg: negative, pos: positive }
