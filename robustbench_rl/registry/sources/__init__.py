"""The user's own code behind a component. It is found by reading files, so nothing here imports or runs any of it."""
