"""A corpus after its build: inspecting, showing, verifying, repairing and removing its sources."""
