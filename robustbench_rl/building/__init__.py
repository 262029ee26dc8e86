"""Victims and attacks from their weights, and the training and data that weights need."""
