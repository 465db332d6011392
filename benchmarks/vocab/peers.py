"""The calls made to the other trainers, each in its own venv: NAME JSONL VOCAB_SIZE OUT.

Prints how many tokens it learned.
"""

import json
import sys

END = "<|endoftext|>"


def with_tokenizers(path: str, size: int, out: str) -> int:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    with open(path, "rb") as lines:
        tokenizer.train_from_iterator((json.loads(line)["text"] for line in lines), trainer)
    tokenizer.save(out)
    return int(tokenizer.get_vocab_size())


def with_gigatoken(path: str, size: int, out: str) -> int:
    """It has no file to write."""
    import gigatoken

    vocabulary, _ = gigatoken.train_bpe(gigatoken.JsonlFileSource([path], field="text"), size, [END])
    return len(vocabulary)


if __name__ == "__main__":
    name, path, size, out = sys.argv[1:]
    print({"tokenizers": with_tokenizers, "gigatoken": with_gigatoken}[name](path, int(size), out))
