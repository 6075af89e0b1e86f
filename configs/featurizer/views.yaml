# Three bags for model=piv: of a text's personal clauses, its impersonal ones, and all of it.
defaults:
  - tfidf
  - _self_
name: views
