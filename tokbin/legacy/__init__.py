"""All that knows tokbin 0.1.0: its sources, their migration, and its packs."""
