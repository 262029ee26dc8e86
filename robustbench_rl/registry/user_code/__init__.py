"""The user's own code behind a component, and the files that it reads."""
