"""`tokbin.Tokenizer` and its parts, for text in hand. A build uses them only to open a compiled file."""
