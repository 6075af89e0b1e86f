"""The checks that every model must pass, which `sentlab check` runs."""
