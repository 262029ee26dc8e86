"""From the text of a spec to an installed component with a resolved config."""
