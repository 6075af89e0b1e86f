# Tan Songbo's ChnSentiCorp hotel reviews
name: hotel
language: zh
source:
  file: ChnSentiCorp_htl_all.csv
  url: https://raw.githubusercontent.com/SophonPlus/ChineseNlpCorpus/a0b781d72158bde242c0626c9e354d2b328865ff/datasets/ChnSentiCorp_htl_all/ChnSentiCorp_htl_all.csv
  sha256: 1d414b9c65caf3a836abdb4efded621968502ad3338e1a9d885ae131c86083f0
  rows: { train: 7766 }
  parts:
    - match: '.*\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      labels: { 0: negative, 1: positive }
    # The original form: a GBK file for each review
    - match: '(?P<label>pos|neg)/[^/]+\.txt'
      format: document
      encoding: gb18030
      labels: { neg: negative, pos: positive }
