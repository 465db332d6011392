"""The forms that a tokenizer comes in, each read into a tokenizer.json and some written from one."""
