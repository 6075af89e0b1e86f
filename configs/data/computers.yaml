# One category of SophonPlus/ChineseNlpCorpus's shopping reviews, mostly from Tan Songbo
name: computers
language: zh
source:
  file: online_shopping_10_cats.zip
  unpacked: online_shopping_10_cats.csv
  url: https://raw.githubusercontent.com/SophonPlus/ChineseNlpCorpus/a0b781d72158bde242c0626c9e354d2b328865ff/datasets/online_shopping_10_cats/online_shopping_10_cats.zip
  sha256: 6816ded66fde9d0927ecbd370b5e12d0174d1abac35192ec014ac2a0a8d25858
  rows: { train: 3992 }
  parts:
    - match: '.*\.csv'
      format: delimited
      delimiter: ","
      encoding: utf-8
      where: { cat: 计算机 }
      labels: { 0: negative, 1: positive }
