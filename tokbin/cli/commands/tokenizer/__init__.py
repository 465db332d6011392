"""Use, check, convert and train tokenizers."""
