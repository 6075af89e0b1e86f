# Each text as its sequence of characters, spaces included.
name: chars
tokenizer: ${tokenizer} # only `lowercase` applies
min_count: 2
max_count: null
max_words: 5000 # the size of the alphabet
max_length: ${oc.select:model.length,null} # null keeps whole texts
