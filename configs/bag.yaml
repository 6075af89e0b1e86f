# What binary, tf and tfidf share. A model's file may set other defaults for these.
tokenizer: ${tokenizer}
ngrams: 2 # the longest
max_ngrams: 1_000_000 # of each length: the commonest
subwords: auto # true adds character n-grams; auto does where many words will be unseen
min_subword_length: 3 # in characters, with a mark for each end of the word
max_subword_length: 6
max_subwords: 500_000 # the commonest
min_count: 2 # occurrences of a word or n-gram
max_count: null # occurrences of a word
max_words: null
min_df: 1 # texts that have a feature
max_df: null
use_unlabeled: false # count in the unlabelled texts too
sample_tokens: 50_000_000 # a larger corpus gives its features and their weights by a sample
drop_top: 0 # this share of the features, the commonest
select: null # df, ig, chi or mi
keep: 0.3 # the share that `select` keeps
keep_of: vocabulary # or labeled: a share of the features that labelled texts have
ending: 0 # features in this many last tokens of a text, where verdicts come,
ending_weight: 1.7 # count this many times
