# Zhang, Zhao & LeCun 2015
name: yelp2
language: en
source:
  file: yelp_review_polarity_csv.tgz
  unpacked: yelp_review_polarity_csv
  url: https://s3.amazonaws.com/fast-ai-nlp/yelp_review_polarity_csv.tgz
  sha256: 528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35
  rows: { train: 560000, test: 38000 }
  parts:
    - match: '(?P<split>train|test)\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      header: false
      label: 1
      text: 2
      escapes: true
      labels: { 1: negative, 2: positive }
