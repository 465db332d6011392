"""Sources that tokbin 0.1.0 wrote."""
