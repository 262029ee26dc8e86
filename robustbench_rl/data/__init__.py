"""Offline data: collecting episodes, and storing them as Minari datasets."""
