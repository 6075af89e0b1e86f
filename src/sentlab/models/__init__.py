"""The registered models, one per module. Each maps a batch to logits."""
