"""Every example in the README, the manual and the docstrings runs, and nothing is left out."""

import doctest
import pkgutil
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import pylann
from tests.test_docstrings import EXPORTED

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def use_a_tiny_language_model(monkeypatch):
    """Make `from_pretrained` give a random GPT-2 and a tokenizer of words, with no download."""
    import torch
    import transformers

    sizes = {"vocab_size": 50, "n_embd": 8, "n_layer": 2, "n_head": 2}

    def model(name, **options):
        torch.manual_seed(0)
        config = transformers.GPT2Config(**sizes, initializer_range=0.5, **options)
        return transformers.GPT2LMHeadModel(config)

    def tokenize(sentences, **options):
        words = [torch.tensor([1 + sum(map(ord, w)) % 49 for w in s.split()]) for s in sentences]
        tokens = torch.nn.utils.rnn.pad_sequence(words, batch_first=True)
        batch = {"input_ids": tokens, "attention_mask": (tokens > 0).long()}
        return transformers.BatchEncoding(batch)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: tokenize)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text())],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text(), {"__name__": "__main__"}
    if "from_pretrained" in text:
        use_a_tiny_language_model(monkeypatch)
    for example in EXAMPLE.finditer(text):
        if example[1] == "python":
            lines_above = "\n" * text.count("\n", 0, example.start(2))
            exec(compile(lines_above + example[2], str(page), "exec"), namespace)
        for command in re.findall(r"^\$ pylann (.*)", example[2].replace("\\\n", ""), re.MULTILINE):
            result = cli(*shlex.split(command, comments=True))
            assert result.exit_code == 0, f"pylann {command}: {result.stderr}"


def test_the_readmes_links_lead_somewhere():
    """`make docs` checks those of the manual."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", README.read_text())
    assert links
    for target, anchor in links:
        linked = ROOT / target if target else README
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_has_every_public_name_once():
    text = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    listed = re.findall(r"^::: (\S+)", text, re.MULTILINE)
    assert {name for name in EXPORTED if name.startswith("pylann.")} - set(listed) == set()
    assert len(listed) == len(set(listed))


def test_docstring_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [module.name for module in pkgutil.walk_packages(pylann.__path__, "pylann.")]
    sources = [name for name in names if not name.rpartition(".")[2].startswith("_")]
    results = [doctest.testmod(import_module(name)) for name in sources]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10
