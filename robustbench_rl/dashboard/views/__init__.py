"""One module for each view of the app."""
