"""Results and weights on disk, and the upgrade of older files. Nothing here imports torch."""
