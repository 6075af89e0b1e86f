"""Linear models. They are fitted by solvers, not by gradient descent, and need no PyTorch."""
