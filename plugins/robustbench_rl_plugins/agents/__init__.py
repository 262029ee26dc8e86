"""Each agent's `__init__` holds its keys and registers it. Its `method` holds the networks and losses."""
