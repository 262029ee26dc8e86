"""Result files: their format, their store, and tables of them. Nothing here needs torch or a plugin."""
