# @package _global_
# For finely graded phrases, by cross-validation on the training sentences.
model:
  kernel_size: 5
  vector_lr_scale: 1.0

trainer:
  label_smoothing: 0.0
