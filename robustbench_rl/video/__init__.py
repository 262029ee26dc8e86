"""Drawing episodes, and putting them side by side in a file."""
