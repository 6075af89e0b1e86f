# @package _global_
# An Optuna search for the best validation score: sentlab train -m search=cnn data=mr
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0 # the same trials each time, so that a stopped search can go on
    params:
      trainer.lr: tag(log, interval(3e-4, 1e-2))
      trainer.label_smoothing: interval(0, 0.4)
      model.vector_lr_scale: tag(log, interval(0.05, 3))
      model.kernel_size: range(2, 7) # the end is excluded
