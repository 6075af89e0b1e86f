# Zhang, Zhao & LeCun 2015
name: yelp5
language: en
source:
  file: yelp_review_full_csv.tgz
  unpacked: yelp_review_full_csv
  url: https://s3.amazonaws.com/fast-ai-nlp/yelp_review_full_csv.tgz
  sha256: 56006b0a17a370f1e366504b1f2c3e3754e4a3dda17d3e718a885c552869a559
  rows: { train: 650000, test: 50000 }
  ordered: true
  parts:
    - match: '(?P<split>train|test)\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      header: false
      label: 1
      text: 2
      escapes: true
