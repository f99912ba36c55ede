"""What the name of a folder, a file or a cell says about the split that it belongs to."""

import functools
import re

ALL, TRAIN, UNUSED = "all", "train", "unused"
VALIDATION = ("val", "valid", "validation", "dev", "eval", "evaluation", "holdout", "heldout")
TEST = ("test", "testing")
HELD_OUT = VALIDATION + TEST  # In order of preference.
WORDS = {
    **dict.fromkeys("train training trainval trn entrenamiento entrainement treino treinamento".split(), TRAIN),
    **dict.fromkeys("validate validating validacion".split(), "validation"),
    **dict.fromkeys("tst teste prueba".split(), "test"),
    **dict.fromkeys("unlabeled unlabelled pred predict prediction predictions inference extra".split(), UNUSED),
    **{word: word for word in HELD_OUT},
}
ENDINGS = re.compile(r"(?<=...)(set|data|dataset|images|imgs|labels|list|dir|split)$")


@functools.lru_cache(2**16)
def split_in(name: str) -> str | None:
    """Such as "train" for seg_train, TrainImages or training_set. None if the name has no such word, or two."""
    parts = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"(?i)(hold|held)[-_ ]?out", " holdout ", name))
    found = {WORDS.get(word) or WORDS.get(ENDINGS.sub("", word)) for word in map(str.lower, parts)} - {None}
    if UNUSED in found:
        return UNUSED
    if TRAIN in found and not found & set(TEST):
        return TRAIN
    return found.pop() if len(found) == 1 else None


def side_of(name: str) -> str | None:
    """As `split_in`, with one word for all the names of validation and one for those of test."""
    word = split_in(name)
    return VALIDATION[0] if word in VALIDATION else TEST[0] if word in TEST else word
