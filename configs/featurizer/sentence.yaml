# The vector of a frozen, pretrained sentence encoder. It needs the `transformers` extra.
name: sentence
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 # a Hugging Face id, or a folder
revision: null # a commit, tag or branch; null is the commit that we measured, or else the latest
prompt: null # goes before each text; null is the encoder's own
max_length: 128 # of its own tokens
pooling: auto # the encoder's own, or else the mean; or mean, first or last
last_layers: 4 # how many layers' pooled outputs are averaged
standardize: true # give each dimension a mean of 0 and a variance of 1 over the training texts
int16: true # 16 bits for speed: integers for BERTs and RoBERTas on x86, bfloat16 on a GPU
