"""Carrying out a plan: the runner, its jobs, and the processes and clusters that do them."""
