# A paragraph vector for each text.
name: doc2vec
tokenizer: ${tokenizer}
min_count: 2
max_count: null
max_words: 30000
method: dbow # or dm
source: kernel # or gensim, for training; inference is always ours
dim: 96
window: 5 # for dm
negatives: 5
sample: 1e-3
lr: 0.1
epochs: 100 # at most: training ends sooner at the token budget
token_budget: 350_000_000
inference_epochs: 10
seed: ${vectors.seed}
