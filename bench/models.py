"""Two convolutional networks and three pretrained transformers, with their data.

With `quick` they are tiny and untrained, and nothing is downloaded.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from bench.mnist import images
from pylann.experiments.convolutional import ARCHITECTURES

_KEPT = Path(__file__).parents[1] / "build" / "bench"
_PRETRAINED = {
    "MiniLM": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
    "DistilBERT": (
        "AutoModelForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
    "distilgpt2": ("AutoModelForCausalLM", "distilbert/distilgpt2"),
}
CONVOLUTIONAL, TRANSFORMERS = list(ARCHITECTURES), list(_PRETRAINED)


@dataclass
class Case:
    """A model, its data as `pylann.build` takes it, and held-out batches."""

    model: nn.Module
    data: object
    held_out: list
    output: str | Callable = "centered"

    @torch.inference_mode()
    def outputs(self, model, batches=None):
        """(samples, outputs), worked out here and not by pylann."""
        found = []
        for batch in batches or self.held_out:
            if torch.is_tensor(batch):
                y = model(batch)
            elif callable(self.output):
                y = self.output(model(**batch), batch)
            else:
                y = model(**batch).logits
                y = y[batch["attention_mask"] == 1] if y.ndim == 3 else y
            found.append(y if callable(self.output) else y - y.mean(1, keepdim=True))
        return torch.cat(found)


@cache
def case(name, quick):
    torch.manual_seed(0)
    return (_transformer if name in _PRETRAINED else _convolutional)(name, quick)


def _convolutional(name, quick):
    """After an epoch of Adam on MNIST; built on 10,000 training images."""
    x, labels = (torch.from_numpy(array) for array in images())
    x, model = x.view(-1, 1, 28, 28), ARCHITECTURES[name]()
    path = _KEPT / f"{name}-{x[:100].sum():.0f}.pt"
    if not quick and not path.exists():
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            F.cross_entropy(model(x[rows]), labels[rows].long()).backward()
            optimizer.step()
        _KEPT.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    if not quick:
        model.load_state_dict(torch.load(path))
    held_out = torch.from_numpy(images(part="test")[0][: 50 if quick else 5000])
    return Case(model.eval(), x[: 50 if quick else 10_000], held_out.view(-1, 1, 28, 28).split(250))


def _transformer(name, quick):
    """On sentences of Python's own help texts: 224 to build on and 112 others, 8 to a batch."""
    import transformers

    kind, repository = _PRETRAINED[name]
    kind = getattr(transformers, kind)
    if quick:
        sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
        model, tokens = kind.from_config(config), torch.randint(50, (4, 8, 6))
        batches = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in tokens]
    else:
        model, tokenizer = (
            c.from_pretrained(repository) for c in (kind, transformers.AutoTokenizer)
        )
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        model.config.use_cache = False
        text = " ".join(" ".join(topics.values()).split())
        sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]+ [\w ,'()-]{50,140}\.", text)))
        chosen = np.random.default_rng(0).permutation(sentences)[:336].reshape(-1, 8).tolist()
        batches = [dict(tokenizer(some, padding=True, return_tensors="pt")) for some in chosen]
    cut = len(batches) * 2 // 3
    return Case(
        model.eval(), batches[:cut], batches[cut:], _mean_token if name == "MiniLM" else "centered"
    )


def _mean_token(result, batch):
    mask = batch["attention_mask"][..., None]
    return (result.last_hidden_state * mask).sum(1) / mask.sum(1)
