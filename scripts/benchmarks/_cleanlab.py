"""Rank a CSV file's rows with cleanlab: `python _cleanlab.py FILE LONGEST_NGRAM OUT`."""

import csv
import sys
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

file, max_ngram, output_path = sys.argv[1:]
with Path(file).open(encoding="utf-8", newline="") as stream:
    rows = list(csv.DictReader(stream))
labels = np.array([int(row["label"]) for row in rows])
vectorizer = TfidfVectorizer(ngram_range=(1, int(max_ngram)), min_df=2, sublinear_tf=True)
features = vectorizer.fit_transform([row["text"] for row in rows])
model = LogisticRegression(alpha=0.1)
probabilities = cross_val_predict(model, features, labels, cv=10, method="predict_proba")
order = np.argsort(get_label_quality_scores(labels, probabilities))
Path(output_path).write_text("\n".join(["id", *(rows[index]["id"] for index in order)]))
