"""`tokbin.Tokenizer` beside other tokenizer libraries."""
