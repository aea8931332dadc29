"""What a LANN keeps of a model that is no dense chain, and how it runs that model again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pylann.errors import PylannError
from pylann.lann.options import Options
from pylann.lann.pieces import PieceTable
from pylann.sites import Structure


@dataclass(frozen=True, eq=False, repr=False)
class GeneralModel:
    """A torch module, or an ONNX graph run as one.

    Attributes:
        name: its class, or its file.
        fingerprint: a hash of its weights.
        response: some of its outputs for made-up arguments, which show what the hash cannot.
        call: the shapes and types of its arguments, without any tensor's values.
        curves: how a run tells its sites.
        input_shape, columns: of a row, where the build had them.
        data_notes: in words, what else the data's file held.
        module, traced: the module, and after `with_module` its tracing. Neither is saved.
    """

    name: str
    structure: Structure
    fingerprint: str
    response: Sequence[float]
    call: Any
    curves: Sequence[Any]
    input_shape: Sequence[int] | None = None
    columns: Sequence[str] | None = None
    data_notes: Sequence[str] = ()
    module: Any = None
    traced: Any = None

    def __repr__(self) -> str:
        kinds = "/".join(dict.fromkeys(site.activation for site in self.structure.sites))
        return f"{self.name} with {len(self.structure.sites)} site(s){kinds and f' of {kinds}'}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"module": None, "traced": None}  # Not every module pickles.

    def with_module(self, model: Any) -> "GeneralModel":
        """The same for `model`, or else for its own module. The weights must be the build's."""
        from pylann.lann.forward.general.records import fingerprint, responds_with
        from pylann.lann.forward.opening import as_module
        from pylann.models.torch.general import TracedModel

        module = self.module if model is None else as_module(model, Options())
        if module is None:
            raise PylannError(
                f"this LANN holds no weights: give it the {self.name} that it was built on, as in "
                "pylann.load(path, model)"
            )
        # Hashed at every use: an edit through `.data` or NumPy leaves no cheaper trace.
        is_same = fingerprint(module) == self.fingerprint
        if not is_same or not responds_with(module, self.call, self.response):
            raise PylannError(
                f"the model's weights are not those of the {self.name} that this LANN was built "
                "on, or its code has changed: load that model, or build again"
            )
        traced = TracedModel.resumed(module, self.structure, self.curves)
        return replace(self, module=module, traced=traced)

    @contextmanager
    def open(
        self, tables: Sequence[PieceTable], data: Any, options: Options
    ) -> Iterator[tuple[Any, list[PieceTable]]]:
        """The model's `Forward` on other data, and the tables, once they fit its sites."""
        from pylann.lann.forward.opening import open_module

        own = self.with_module(None)
        options = replace(options, input_shape=self.input_shape)
        with open_module(own.module, data, options, self.columns, own.traced) as f:
            if new := f.sites[len(tables) :]:
                raise PylannError(
                    f"the model has an activation that the build never saw, {new[0].name}: build "
                    "on rows that reach it"
                )
            for table, site in zip(tables, f.sites, strict=True):
                if len(table) not in (1, site.neurons):
                    raise PylannError(f"{site.name} has other channels here than in the build")
            yield f, list(tables)

    def outputs(self, tables: Sequence[PieceTable], x: Any, options: Options) -> Any:
        """g's chosen output: one array, or a list of one a batch if their shapes differ."""
        from pylann.lann.forward.protocol import StandIn

        with self.open(tables, x, options) as (f, found):
            at_site = StandIn.of(f, found).at_site(0)
            parts = [f.on_host(f.result(f.start(batch), at_site)) for batch in range(len(f.data))]
        return np.concatenate(parts) if len({part.shape[1:] for part in parts}) == 1 else parts
