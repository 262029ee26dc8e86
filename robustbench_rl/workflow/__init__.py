"""From a request to results: planning a grid, providing weights and data, and running the cells.

Planning imports no torch, so a command whose results are stored answers at once. `build` and `assets` do.
"""
