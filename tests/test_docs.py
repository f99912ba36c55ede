"""The docs' Python examples run as they stand, their commands run on small data, and their links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import keras_resnet
from keras_resnet.cli.flags import define_flags, parse_flags
from keras_resnet.cli.main import COMMANDS, main
from tests.helpers import python, tinted, write_classes

ROOT = Path(__file__).parents[1]
TEXTS = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These need a download of gigabytes, other machines or hours, so only their flags are checked.
TOO_BIG = re.compile(r"tfds:|/shared/|imagenet/|grpc:|^reproduce (?!costs)|^train --strategy=mirrored$")


def blocks(text, language):
    return [code for kind, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text) if kind == language]


def commands(text):
    for line in "".join(blocks(text, "")).splitlines():
        line = re.sub(r"^(?:pip .* && )?python examples/(train|reproduce)\.py", r"keras-resnet \1", line)
        if line.startswith(("keras-resnet ", "python examples/portable/")):
            yield shlex.split(line, comments=True)


@pytest.mark.parametrize("page", [page.name for page in list(TEXTS)[1:] if blocks(TEXTS[page], "python")])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(TEXTS[ROOT / "docs" / page], "python")), page, "exec"), {})


@pytest.mark.slow
def test_commands(tmp_path, monkeypatch):
    """Training is cut to a few steps."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/portable", "examples/portable")
    write_classes(Path("photos"), ["a", "b", "c"], 12)
    write_classes(Path("more"), ["a", "b", "c"], 6, seed=5000)
    Image.fromarray(tinted(0, 0)).save("new.jpg")
    rows = (f"{path},{path.parent.name}{';even' * (int(path.stem) % 2)}\n" for path in Path().glob("photos/*/*"))
    Path("tags.csv").write_text("path,tags\n" + "".join(rows))
    every = dict.fromkeys(tuple(words) for text in TEXTS.values() for words in commands(text))
    assert len(every) > 20
    for program, name, *flags in every:
        if program == "python":
            code = "import runpy, sys; sys.argv.pop(0); sys.path[0] = 'examples/portable'; runpy.run_path(sys.argv[0])"
            assert python(code, name, *flags).split()[0] in "abc"
        elif TOO_BIG.search(" ".join([name, *flags])):
            parse_flags(define_flags(getattr(keras_resnet, name), COMMANDS[name].formats), flags)
        else:
            main([name, *flags, *["--steps=10"] * (name == "train")])
    exec("\n".join(blocks(TEXTS[ROOT / "README.md"], "python")), {})


def test_the_reference_is_up_to_date():
    assert runpy.run_path(str(ROOT / "scripts/write_reference.py"))["page"]() == TEXTS[ROOT / "docs/reference.md"]


def test_links_lead_somewhere():
    for page, text in TEXTS.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), f"{page.name}: {file}"
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, f"{page.name}: {file}#{anchor}"
