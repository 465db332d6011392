"""From a tokenizer's files to its `Core`, by the engine choice and the probe of a build."""

from contextlib import suppress
from dataclasses import replace

from tokbin.errors import Code, ConfigError
from tokbin.format.settings import Settings
from tokbin.tokenizer import special
from tokbin.tokenizer.api import pad_token
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.loaded import prepare


def core_of(files: TokenizerFiles, engine: str, *, parse_special: bool) -> Core:
    settings = Settings(eos=False, parse_special=parse_special, fewest_tokens=files.takes_fewest)
    recipe = prepare(files, settings, engine)
    ids = recipe.library().vocabulary(files.spec)
    issues = [issue for issue in recipe.issues if issue.code != Code.BOS_LEFT_OUT]

    def choose(role: special.Role) -> int | None:
        with suppress(ConfigError):
            chosen = special.choose(role, None, files, ids)
            issues.extend(chosen.issues)
            return chosen.id
        return None

    vocabulary = replace(recipe.vocabulary, eos_id=choose("eos"), bos_id=choose("bos"))
    pad_id, pad_issue = pad_token.choose(files, ids, vocabulary.eos_id)
    core = Core(
        source=replace(files),  # without the parsed JSON, which is several times its size
        vocabulary=vocabulary,
        pad_id=pad_id,
        parse_special=parse_special,
        post_processor=files.steps("post_processor"),
        decoder=files.spec.get("decoder"),
        special_ids=[ids[token] for token in files.special_tokens if token in ids],
        issues=[*issues, pad_issue],
        pipeline=recipe.pipeline,
    )
    vars(core).update(
        library=recipe.library(), ids=ids, kernel=recipe.pipeline and recipe.kernel(recipe.pipeline)
    )
    return core
