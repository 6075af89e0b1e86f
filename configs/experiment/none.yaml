# @package _global_
# No experiment. Hydra cannot interpolate a null choice into the names of `special/` files.
