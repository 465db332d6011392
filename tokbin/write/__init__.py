"""Building a source: plan, write shards, publish."""
