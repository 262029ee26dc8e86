"""Results as `run` and `certify` show them: in a terminal, in a notebook, and as a DataFrame."""
