# Settings that every run has. The groups' own files come later and win.
defaults:
  - _self_
  - data: demo
  - featurizer: tokens # each model brings its own
  - model: simplified_cnn
  - optional special/data: ${model}_on_${data} # files for particular pairs, where there is one
  - protocol: holdout
  - experiment: none
  - optional special/featurizer: ${experiment}_with_${featurizer}
  - optional special/model: ${experiment}_with_${model}
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: default

name: null # of this run's row in a report; null names it by its model and settings
seed: 0
device: cpu # or auto, which takes a GPU if there is one; cuda, cuda:1, mps
threads: null # null: one for each core
kernels: true # false runs the layers and the optimizer in plain PyTorch, for debugging

data:
  path: null # a file, folder or archive
  validation_path: null
  test_path: null
  unlabeled_path: null
  text: null # columns, by name or number; null finds the obvious one
  label: null
  split: null
  id: null
  group: null # rows that share a value here stay in one split
  labels: null # renames labels, or drops them: {1:bad,2:bad,3:null,4:good,5:good}
  bins: null # cuts continuous scores into ordered classes at these edges: [-0.05,0.05]
  order: null # the labels from low to high, if they are ordered words
  encoding: null
  phrases: true # also train on labelled phrases, as SST has; only sentences are ever scored
  delimiter: null # between a row's cells, such as @ or tab; null finds , ; | or a tab
  quotes: null # true: they enclose cells; false: they are just text
  language: null # en, zh, ug or another code; null goes by each word's script

tokenizer:
  kind: words # or characters, basic_english
  language: ${data.language}
  lowercase: true
  language_letters: true # tr and az lowercase I to ı and İ to i; fa has one yeh and one kaf
  stem: false # Porter's English stemmer
  stop_words: false # drop English stop words, but no negation
  letters_only: false # drop punctuation, numbers and emoji

vectors:
  source: skipgram # our kernel; or gensim, random, zeros
  path: null # a .vec, GloVe or word2vec .bin file to read instead
  window: 5
  negatives: 5
  sample: 1e-3
  lr: 0.05
  epochs: 15 # at most: training ends sooner at the token budget
  token_budget: 50_000_000
  seed: ${seed}
  init_std: 0.1 # an embedding's initial vectors are scaled to this, whatever their source
  subword_init_std: 0.002
  subword_lr_scale: 6.0 # a multiple of the word vectors' learning rate
  subword_dropout: 0.3

trainer:
  epochs: 30 # at most: early stopping usually ends sooner
  max_steps: null # a limit in optimizer steps, beside that in epochs
  batch_size: 64
  lr: 1e-3
  accumulate_grad_batches: 1 # batches in one step of the optimizer
  optimizer: adam # or adamw, sgd, rmsprop, a plugin's, or {_target_: torch.optim.NAdam}
  adam_beta1: 0.9
  adam_beta2: 0.999
  adam_epsilon: 1e-8
  sparse_adam: true # SparseAdam's rule: only the batch's word vectors move; false is torch.optim.Adam's
  rmsprop_alpha: 0.9 # this and the next are Keras's defaults, which the sources use
  rmsprop_epsilon: 1e-7
  momentum: 0.0 # for sgd and rmsprop
  weight_decay: 0.0 # as in torch.optim: adamw shrinks the weights, the others add to the gradient
  clip: null # the largest norm of all gradients together
  decay: false # or linear, cosine: after the warm-up the rate falls, to zero at the last step
  warmup: null # a share of the steps, or from 1 up their number; null is none, or with decay:
  decay_warmup: 0.1
  scheduler: null # in place of decay: linear, cosine, a plugin's, or a _target_
  loss: cross_entropy # or focal, squared_error, exponential, a plugin's, or a _target_
  focal_gamma: 2.0
  method: standard # the training step; or fgm, vat, or a plugin's
  fgm_epsilon: 0.2 # the norm of a text's perturbation, in mean norms of a word vector
  fgm_weight: 1.0 # of the adversarial loss
  vat_epsilon: 0.2
  vat_weight: 1.0
  vat_probe_scale: 0.1 # the random perturbation that finds the direction, as a fraction of epsilon
  callbacks: [] # histograms, or a plugin's
  monitor: accuracy # or macro_f1, mcc, roc_auc, kappa, mae, loss, or a plugin's
  patience: 1 # epochs without a better score; null never stops early
  patience_steps: 300 # and at least this many steps, as a small set's epochs are short
  averaging: true # score and keep each epoch's mean weights, not its last
  snapshots: 16 # of the weights in an epoch, at most, for that mean
  snapshot_steps: 8 # a short epoch has one snapshot for this many steps
  batch_norm_texts: 1024 # to recompute batch norm's statistics on, for the mean weights
  group_by_length: null # batch texts of similar lengths; null does on a GPU, or if the model sets by_length
  length_jitter: 0.1 # relative noise on the lengths, for a model that batches texts by length
  precision: 32 # or bfloat16: mixed precision in training, where the hardware has it
  label_smoothing: 0.0
  neighbor_smoothing: 0.0 # with ordered classes, such as stars: the share that each next one gets
  validations: 1 # in each epoch
  calibrate: true # scale the probabilities to fit held-out texts
  class_weights: auto # corrected if the classes are skewed, else null; or balanced, or a weight for each label
  max_class_weight: 50 # with corrected: a multiple of the largest class's weight
  sequence_lr_scale: auto # a multiple of lr, for sentlab's convolutions and LSTMs

heuristics: # how `auto` and `if_large` follow from the training texts; metrics.json has the outcome
  large_from: 100_000 # texts, for the if_large values
  subwords_from: 0.08 # expected fraction of unseen words, for featurizer.subwords=auto
  skew_ratio: 3.5 # largest class to smallest, above which class_weights=auto is corrected
  small_set_from: 400 # with subwords and this many texts, sequence_lr_scale=auto
  small_set_below: 5000
  small_set_lr_scale: 0.03 # is this, and otherwise 1
  zero_vectors_below: 100_000 # with subwords, fewer tokens than this,
  zero_vectors_unseen: 0.2 # and more unseen words than this, vectors.source is zeros
  stacking_texts: 10 # model.stacking needs this many held-out texts of each class, times the classes
  keep_rare_words: false # true, as Classifier sets it, makes featurizer.min_count 1
  rare_words_class_below: 50 # if a class has fewer texts than this,
  rare_words_set_below: 10_000 # and the set fewer than this

self_training: # label the surest unlabelled texts, and train again with them
  rounds: 0
  share: 0.8 # of the unlabelled texts, in the last round

auto: null # experiment=auto sets it
teacher: null # a run whose probabilities the model learns from
init: null # a run whose weights the model starts from
drop_seen_tests: false # leave out the test texts that those runs saw, instead of refusing them

distillation: # with a teacher
  label_weight: 0.5 # a labelled text's target is this much its label, and the rest the teacher's
  copies: 6 # perturbed copies of each text, for the teacher to label
  max_characters: 3_000_000 # of all the copies, since a teacher is slow
  max_unlabeled: 100_000 # the teacher labels no more unlabelled texts than this
  labels: null # renames the teacher's classes, or drops them, as data.labels does

threshold: # predict one label only from the probability that meets a target on validation data
  label: null
  precision: null # such as 0.95; or give
  recall: null
  confidence: 0.9 # the probability that the target holds on new texts; null fits the validation texts only

hydra:
  output_subdir: null # the run writes config.yaml itself, resolved
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_${hydra:runtime.choices.model}_${hydra:runtime.choices.data}
  sweep:
    dir: ${hydra.runtime.cwd}/outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
    subdir: ${job_name:${hydra.overrides.task}}
  hydra_logging:
    root: { level: WARNING } # or libraries' chatter would show
    loggers: { hydra: { level: INFO } }
  job:
    chdir: false
