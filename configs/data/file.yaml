# Your own file, folder or archive: data=file data.path=reviews.csv
name: file
source:
  missing: data=file needs your data. Add data.path=reviews.csv (a file, folder or archive).
