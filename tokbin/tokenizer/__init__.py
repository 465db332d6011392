"""Tokenizers. `loading` turns any form of one into a `LoadedTokenizer`, for a build or `tokbin.Tokenizer`."""
