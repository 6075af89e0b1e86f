# @package _global_
# An Optuna search over any model's options: sentlab train -m search=auto model=lstm data=mr
# The ranges are in search_ranges.yaml.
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
    custom_search_space: sentlab.config.search.suggest_parameters
