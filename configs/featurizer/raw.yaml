# Each text as it is, for a model that brings its own tokenizer.
name: raw
