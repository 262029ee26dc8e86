"""Checking stored results: `submit` and `verify`."""
