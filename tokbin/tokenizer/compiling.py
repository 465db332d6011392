"""The slow way to load: parse tokenizer.json, choose an engine and make the kernel's tables."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tokbin import native
from tokbin.errors import Code, Issue, bad_argument
from tokbin.format.meta import Vocabulary
from tokbin.install_hints import kernel_fix
from tokbin.native.pipeline import Pipeline
from tokbin.tokenizer import reference
from tokbin.tokenizer.files import TokenizerFiles, is_of_tokenizers_1, unusable
from tokbin.tokenizer.fingerprint import fingerprint
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.tokenizer.pruned import is_pruned
from tokbin.tokenizer.recognition.pipeline import Declined, recognise
from tokbin.tokenizer.summary import Summary

ENGINES = ("auto", "native", "tokenizers")


def compile_files(
    files: TokenizerFiles, engine: str, *, parse_special: bool, fewest_tokens: bool
) -> LoadedTokenizer:
    """Reads no config file, so the result has no BOS, EOS or pad token yet."""
    if engine not in ENGINES:
        raise bad_argument("--engine", engine, ", ".join(ENGINES))
    spec = files.spec
    if spec["model"].get("dropout"):
        why = "it has BPE dropout, so its ids are random"
        raise unusable(files.name, why, 'set "dropout" to null in its tokenizer.json')
    if is_of_tokenizers_1(spec) and not reference.IS_1X:
        why = f"tokenizers 1.x saved it, in a format that tokenizers {reference.VERSION} cannot read"
        fix = "give the tokenizer.json that it was made from, or install tokenizers 1.x"
        raise unusable(files.name, why, fix)
    library = reference.Reference(files.data, files.name, parse_special=parse_special)
    pipeline, engine_issue = _choose_engine(files, engine, parse_special, fewest_tokens)
    with ThreadPoolExecutor(1) as meanwhile:  # the kernel makes its tables without the GIL
        kernel = meanwhile.submit(lambda: native.Tables(pipeline) if pipeline else None)
        if not (ids := library.vocabulary(spec)):
            raise unusable(files.name, "its vocabulary is empty")
        summary, size = Summary.of(files, ids), max(ids.values()) + 1
        vocabulary = Vocabulary(
            name=files.name,
            fingerprint=fingerprint(spec, ids),
            size=size,
            dtype="uint16" if size <= 1 << 16 else "uint32",
            eos_id=None,
            bos_id=None,
            encoder="fewest-tokens" if fewest_tokens else "pruned" if is_pruned(spec) else "standard",
        )
    loaded = LoadedTokenizer(
        source=replace(files),  # without the parsed JSON, which is several times its size
        vocabulary=vocabulary,
        parse_special=parse_special,
        pipeline=pipeline,
        post_processor=files.steps("post_processor"),
        decoder=spec.get("decoder"),
        special_ids=list(summary.specials),
        issues=[engine_issue, *summary.dropped_text()],
    )
    vars(loaded).update(kernel=kernel.result(), library=library, summary=summary)
    return loaded


def _choose_engine(
    files: TokenizerFiles, engine: str, parse_special: bool, fewest_tokens: bool
) -> tuple[Pipeline | None, Issue]:
    fallback = f"engine: tokenizers {reference.VERSION}"
    needs_kernel = "--fewest-tokens" if fewest_tokens else "--engine" if engine == "native" else None
    if engine == "tokenizers" and needs_kernel:
        raise bad_argument("--engine", engine, "auto or native with --fewest-tokens")
    if engine == "tokenizers":
        return None, Issue(Code.ENGINE_CHOSEN, "info", f"{fallback}, as asked")
    try:
        pipeline = recognise(
            files.spec, parse_special=parse_special, fewest_tokens=fewest_tokens, data=files.data
        )
    except Declined as reason:
        if needs_kernel:
            why = f"the kernel cannot run it: {reason}"
            raise unusable(files.name, why, f"leave out {needs_kernel}") from None
        message = f"{fallback}, not the kernel, since {reason}. It is up to 100 times slower"
        return None, Issue(Code.ENGINE_CHOSEN, "info", message)
    if native.AVAILABLE:
        return pipeline, Issue(Code.ENGINE_CHOSEN, "info", f"engine: native ({native.instruction_set()})")
    why, fix = "tokbin was installed without its kernel", kernel_fix()
    if needs_kernel:
        raise unusable(files.name, why, fix)
    return None, Issue(Code.NO_KERNEL, "warning", f"{fallback}, up to 100 times slower, since {why}: {fix}")
