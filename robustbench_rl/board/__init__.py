"""From result files to ranked tables and curves, for `report` and the app alike. Nothing here imports torch."""
