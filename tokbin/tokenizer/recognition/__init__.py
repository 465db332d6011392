"""The parts of a tokenizer.json, each checked against what the kernel is known to get exactly right."""
