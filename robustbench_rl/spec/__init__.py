"""From a request to a plan. Nothing here imports torch, so a command whose results are stored answers at once."""
