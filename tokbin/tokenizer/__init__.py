"""Loading a tokenizer, choosing its special tokens, and choosing the engine that runs it."""
