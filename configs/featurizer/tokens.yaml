# Each text as its sequence of word ids.
name: tokens
tokenizer: ${tokenizer}
subwords: auto # true builds word vectors from character n-grams too; auto does where many words will be unseen
min_subword_length: 3 # in characters, with a mark for each end of the word
max_subword_length: 5
max_subwords: 100_000 # the commonest
min_count: 2
max_count: null
max_words: 30000
max_length: null # null keeps whole texts
