"""Writing a victim as one function, in a file that runs without this package."""
