name: null
seed: 0
device: cpu
threads: 1
kernels: true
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
  phrases: true
  delimiter: null
  quotes: null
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
  epochs: 15
  token_budget: 50000000
  seed: 0
trainer:
  epochs: 30
  max_steps: null
  batch_size: 64
  lr: 0.001
  optimizer: adam
  momentum: 0.0
  weight_decay: 0.0
  clip: null
  decay: false
  warmup: null
  loss: cross_entropy
  monitor: accuracy
  patience: 1
  patience_steps: 300
  averaging: true
  label_smoothing: 0.0
  neighbor_smoothing: 0.0
  validations: 1
  calibrate: true
  class_weights: auto
self_training:
  rounds: 0
  share: 0.8
auto: null
teacher: null
init: null
drop_seen_tests: false
distillation:
  label_weight: 0.5
  copies: 6
  max_characters: 3000000
  max_unlabeled: 100000
  labels: null
threshold:
  label: null
  precision: null
  recall: null
featurizer:
  tokenizer:
    kind: words
    language: en
    lowercase: true
    stem: false
    stop_words: false
    letters_only: false
  ngrams: 2
  subwords: false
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
  ending: 0
  ending_weight: 1.7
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
  stacking: false
protocol:
  name: holdout
  test: 0.04
  validation: 0.1
  seed: 0
  transductive: false
  labels: 60
  rest_unlabeled: false
if_large:
  model:
    name: svm
    loss: squared_hinge
    c:
    - 0.1
    - 0.3
    scale_inputs: true
    tolerance: 0.001
    max_passes: 4
    stacking: true
