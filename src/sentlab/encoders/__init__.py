"""Pretrained Hugging Face encoders, frozen or fine-tuned. Importing this needs no PyTorch."""
