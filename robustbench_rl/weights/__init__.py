"""Trained weights on disk: safetensors and a JSON card. Finding and checking them imports no torch."""
