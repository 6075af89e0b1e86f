# Any Uyghur corpus in a form that data=file reads.
name: uyghur
language: ug
source:
  missing: >-
    data=uyghur needs a labelled corpus of your own: add data.path=reviews.csv, in any form that
    data=file reads. The FSDBN paper's corpus (Tuergong et al. 2017) is not public. Ask its authors,
    or export the Hugging Face dataset sepidmnorozy/Uyghur_sentiment.
