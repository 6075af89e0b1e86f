# @package _global_
# The mean of a text's word vectors: trained here, or read from vectors.path.
featurizer:
  name: word2vec
  tokenizer: ${tokenizer}
  min_count: 2
  max_count: null
  max_words: 50000
  dim: 192 # a file brings its own
  vectors: ${vectors}

vectors: # a mean wants vectors that tell the topic more than the grammar
  window: 10
  sample: 1e-4
  token_budget: 100_000_000
