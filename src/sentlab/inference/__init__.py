"""Use a trained model: predict, explain, generate, score and export."""
