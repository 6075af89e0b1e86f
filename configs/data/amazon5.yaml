# Zhang, Zhao & LeCun 2015, from McAuley & Leskovec 2013
name: amazon5
language: en
source:
  file: amazon_review_full_csv.tgz
  unpacked: amazon_review_full_csv
  url: https://s3.amazonaws.com/fast-ai-nlp/amazon_review_full_csv.tgz
  sha256: 4af62eeee139d0142e0747340b68646d23483d9475c33ea0641ee9175b423443 # as FastAI.jl lists it
  rows: { train: 3000000, test: 650000 }
  ordered: true
  parts:
    - match: '(?P<split>train|test)\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      header: false
      label: 1
      text: [2, 3]
      escapes: true
    # The 2018 form (Ni, Li & McAuley 2019)
    - match: '.*\.jsonl?'
      format: json
      encoding: utf-8
      label: overall
      text: [summary, reviewText]
