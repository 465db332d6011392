"""How fast, and in how much memory, text becomes token shards."""
