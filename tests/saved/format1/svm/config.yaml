seed: 0
device: cpu
threads: 1
data:
  path: null
  validation_path: null
  test_path: null
  unlabeled_path: null
  text: null
  label: null
  split: null
  id: null
  group: null
  labels: null
  order: null
  encoding: null
  language: en
  name: demo
  source:
    file: demo.csv
    bundled: true
    caveat: the demo reviews are model-written and model-labelled, so this score is
      not a result
    parts:
    - match: .*\.csv
      format: delimited
      delimiter: ','
      encoding: utf-8
tokenizer:
  kind: words
  language: en
  lowercase: true
  stem: false
  stop_words: false
  letters_only: false
vectors:
  source: skipgram
  path: null
  window: 5
  negatives: 5
  sample: 0.001
  lr: 0.05
  epochs: 30
  token_budget: 50000000
  seed: 0
trainer:
  epochs: 30
  batch_size: 64
  lr: 0.001
  optimizer: adam
  momentum: 0.0
  loss: cross_entropy
  monitor: accuracy
  patience: 1
  patience_steps: 300
  averaging: true
  label_smoothing: 0.0
  calibrate: true
  class_weights: null
featurizer:
  tokenizer:
    kind: words
    language: en
    lowercase: true
    stem: false
    stop_words: false
    letters_only: false
  ngrams: 2
  min_count: 2
  max_count: null
  max_words: 25
  min_df: 1
  max_df: null
  use_unlabeled: false
  drop_top: 0
  select: null
  keep: 0.3
  keep_of: vocabulary
  name: tfidf
  binary: false
  sublinear: true
  idf: smooth
  norm: l2
model:
  name: svm
  loss: squared_hinge
  c:
  - 0.1
  - 0.3
  - 1
  scale_inputs: true
  tolerance: 0.001
  max_passes: 200
protocol:
  name: holdout
  test: 0.04
  validation: 0.1
  seed: 0
  transductive: false
  labels: null
