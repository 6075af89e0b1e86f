# @package _global_
tokenizer:
  stem: false
