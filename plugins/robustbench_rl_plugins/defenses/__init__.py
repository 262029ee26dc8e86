"""Each defense's `__init__` holds its keys and registers it. Its `method` holds what needs torch."""
