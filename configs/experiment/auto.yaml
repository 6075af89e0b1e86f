# @package _global_
# The most accurate model for the data: `best`, joined by the pretrained encoders that suit its
# language, size and length. It needs the `transformers` extra.
defaults:
  - best

auto:
  effort: 1 # the encoders' work; 1 is about five minutes of two cores
  members: # they join model.members, with encoders from the lists below
    - logreg featurizer=sentence featurizer.encoder=auto data.phrases=false model.c=[0.3,1,3,10]
    - transformer model.encoder=auto
  # Of each inner list, the first that the effort allows is taken.
  frozen:
    en: [[intfloat/e5-large-v2, intfloat/e5-base-v2, intfloat/e5-small-v2]]
    zh: [[google-bert/bert-base-chinese, sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2]]
    other: [[sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2], [FacebookAI/xlm-roberta-base]]
  fine_tuned:
    en: [[intfloat/e5-base-v2]]
    zh: [[google-bert/bert-base-chinese]]
    other: [[FacebookAI/xlm-roberta-base]]
  min_to_fine_tune: 2000 # labelled texts
