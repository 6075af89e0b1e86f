# 600 model-written, model-labelled reviews, for trying sentlab out. A score on them is no result.
name: demo
language: en
source:
  file: demo.csv
  bundled: true
  caveat: the demo reviews are model-written and model-labelled, so this score is not a result
  parts:
    - { match: '.*\.csv', format: delimited, delimiter: ",", encoding: utf-8 }
