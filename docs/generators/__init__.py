"""What `docs/tables.py` writes into the docs."""
