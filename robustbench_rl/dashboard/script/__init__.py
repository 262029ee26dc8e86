"""Streamlit puts its script's folder on the import path, so the script has a folder to itself."""
