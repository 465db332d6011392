"""A corpus after its build: inspecting, verifying, cleaning, moving and exporting it."""
