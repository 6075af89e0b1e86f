"""The Python interface behind `sentlab.train` and `sentlab.Classifier`."""
