# Zhang, Zhao & LeCun 2015, from McAuley & Leskovec 2013
name: amazon2
language: en
source:
  file: amazon_review_polarity_csv.tgz
  unpacked: amazon_review_polarity_csv
  url: https://s3.amazonaws.com/fast-ai-nlp/amazon_review_polarity_csv.tgz
  sha256: d2a3ee7a214497a5d1b8eaed7c8d7ba2737de00ada3b0ec46243983efa100361
  rows: { train: 3600000, test: 400000 }
  parts:
    - match: '(?P<split>train|test)\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      header: false
      label: 1
      text: [2, 3]
      escapes: true
      labels: { 1: negative, 2: positive }
    # The 2018 form (Ni, Li & McAuley 2019)
    - match: '.*\.jsonl?'
      format: json
      encoding: utf-8
      label: overall
      text: [summary, reviewText]
      labels: { 1: negative, 2: negative, 3: null, 4: positive, 5: positive }
