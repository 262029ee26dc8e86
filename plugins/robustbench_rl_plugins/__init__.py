"""The bundled plugins. They have no privileges: each loads through an entry point, as anyone's would."""
