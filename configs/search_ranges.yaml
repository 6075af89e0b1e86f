# What search=auto tunes. An option gets the first rule whose pattern matches its name.
#   between:   any value in this interval
#   times:     from its default times the first factor to its default times the second, on a log scale
#   multiples: its default times one of these, rounded
#   among:     its default, or one of these
trainer.lr: { times: [0.2, 5] }
trainer.label_smoothing: { between: [0, 0.4] }
featurizer.ngrams: { among: [1, 2, 3] }
featurizer.keep: { between: [0.05, 0.8] }
model.*word_dropout: { between: [0, 0.3] }
model.*dropout*: { between: [0, 0.6] }
model.*lr_scale: { times: [0.2, 5] }
model.*.lr: { times: [0.3, 3] }
model.c: { times: [0.1, 10] }
model.alpha: { times: [0.2, 5] }
model.*weight: { times: [0.2, 5] }
model.evenness: { times: [0.05, 20] }
model.kernel_size: { among: [2, 3, 4, 5] }
model.hidden*: { multiples: [0.5, 1, 2] }
model.*units: { multiples: [0.5, 1, 2] }
model.*filters: { multiples: [0.5, 1, 2] }
model.*channels: { multiples: [0.5, 1, 2] }
model.neighbours: { multiples: [0.5, 1, 2] }
model.extra_dimensions: { multiples: [0.5, 1, 2, 4] }
