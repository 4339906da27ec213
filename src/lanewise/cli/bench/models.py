"""PyTorch models as their libraries wrote them: eager, and under each back end of `torch.compile`.

All start from the same weights. The oracle is the eager model in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

from lanewise.cli.bench.case import Benchmark
from lanewise.cli.bench.timers import Call, warmed_up

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_FEATURES, _CLASSES, _DEGREE, _BATCHES = 64, 16, 10, 8
_WORDS, _WIDTH, _TOKENS = 8192, 256, (8, 128)
_ITEMS, _FIELDS, _EXAMPLES = 20_000, 4, 4096


class _Model(NamedTuple):
    module: Module
    #: Takes a batch. Its result is the loss, if the model is trained.
    forward: Callable[..., Tensor]
    batches: Sequence[Sequence[Tensor]]


def _graph_network(name: str, about: int) -> _Model:
    import torch
    from torch_geometric.nn import models

    def batch() -> list[Tensor]:
        nodes, edges = (int(n * (0.9 + 0.2 * torch.rand(()))) for n in (about, about * _DEGREE))
        x = torch.randn(nodes, _FEATURES)
        return [x, torch.randint(nodes, (2, edges)), x[:, :_CLASSES].argmax(1)]

    options = {"heads": 4} if name == "GAT" else {}
    network = getattr(models, name)(_FEATURES, _FEATURES, 2, _CLASSES, **options)

    def loss(x: Tensor, edges: Tensor, classes: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(network(x, edges), classes)

    return _Model(network, loss, [batch() for _ in range(_BATCHES)])


def _transformer(family: str) -> _Model:
    import torch
    import transformers

    sizes = {"hidden_size": _WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=_WORDS, intermediate_size=4 * _WIDTH, **sizes
    )
    kind = "MaskedLM" if family == "bert" else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)

    def forward(words: Tensor) -> Tensor:
        return model(words, labels=words).loss if model.training else model(words).logits

    return _Model(model, forward, [[torch.randint(_WORDS, _TOKENS)]])


def _recommender() -> _Model:
    """A factorisation machine beside a small network, on some fields and a bag of past items."""
    import torch
    from torch import nn

    tables = [nn.Embedding(_ITEMS, 32) for _ in range(_FIELDS)]
    bag = nn.EmbeddingBag(_ITEMS, 32, mode="mean")
    layers = nn.Linear(32 * (_FIELDS + 1), 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 1)
    network = nn.Sequential(*layers)

    def loss(fields: Tensor, history: Tensor, clicks: Tensor) -> Tensor:
        rows = [table(fields[:, number]) for number, table in enumerate(tables)]
        v = torch.stack([*rows, bag(history)], 1)
        pairs = 0.5 * (v.sum(1) ** 2 - (v**2).sum(1)).sum(1)
        logits = 0.01 * pairs + network(v.flatten(1))[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, clicks)

    items = [torch.randint(_ITEMS, (_EXAMPLES, count)) for count in (_FIELDS, 20)]
    return _Model(nn.ModuleList([*tables, bag, network]), loss, [[*items, torch.rand(_EXAMPLES)]])


def _chain(name: str, rows: int, width: int) -> _Model:
    import torch
    from torch.nn import functional

    def norms(target: Tensor, _: Tensor) -> Tensor:
        y = functional.silu(functional.rms_norm(x + target, (width,), gain, 1e-6))
        y = functional.gelu(functional.layer_norm(y + target, (width,), gain, bias))
        return functional.mse_loss(y, target)

    def distillation(teacher: Tensor, _: Tensor) -> Tensor:
        logs, shares = functional.log_softmax(x / 2, -1), functional.softmax(teacher / 2, -1)
        return functional.kl_div(logs, shares, reduction="batchmean")

    weights = torch.nn.ParameterList([torch.randn(rows, width), *torch.randn(2, width)])
    x, gain, bias = weights
    losses = {"cross entropy": lambda _, classes: functional.cross_entropy(x, classes)}
    loss = (losses | {"norms": norms, "distillation": distillation})[name]
    return _Model(weights, loss, [[torch.randn(rows, width), torch.randint(width, (rows,))]])


def _prepared(make: Callable[[], _Model], trains: bool, updates: bool, library: str) -> Call:
    """Each call gives the gradient of the first weights, or without training the first result."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    module, forward, batches = make()
    if library == "numpy":
        module.double()
        batches = [[x.double() if x.is_floating_point() else x for x in each] for each in batches]
    elif library != "torch":
        forward = torch.compile(forward, backend=library, dynamic=len(batches) > 1 or None)
    turns, first = cycle(batches), next(module.train(trains).parameters())
    optimiser = torch.optim.Adam(module.parameters())

    def step() -> Tensor:
        optimiser.zero_grad()
        with torch.set_grad_enabled(trains):
            result = forward(*next(turns))
        if trains:
            result.backward()
        if updates:
            optimiser.step()
        return first.grad if trains else result

    return step


def _case(
    name: str, make: Callable[[], _Model], trains: bool = True, updates: bool = False
) -> Benchmark:
    libraries = "lanewise", "numpy", "torch", "inductor"
    return Benchmark(
        name,
        (),
        {library: partial(_prepared, make, trains, updates, library) for library in libraries},
        "float32",
        allowed_ulps=1 << 14,  # A ReLU near zero may go the other way in float64.
        floor=0.01 if trains else 1,
        prepares=True,
        streams=False,
        timer=partial(warmed_up, calls=2 * _BATCHES),
    )


GRAPH_CASES = [
    _case(f"{name} on about {nodes} nodes", partial(_graph_network, name, nodes), updates=True)
    for name in ("GCN", "GraphSAGE", "GAT", "GIN")
    for nodes in (3000, 20_000)
]
MODEL_CASES = [
    *(
        _case(f"{title}, {use}", partial(_transformer, family), trains=use == "training")
        for title, family in {"BERT": "bert", "GPT-2": "gpt2", "Llama": "llama"}.items()
        for use in ("inference", "training")
    ),
    _case("recommender, training", _recommender),
    *(
        _case(f"{name} {rows}x{width}, training", partial(_chain, name, rows, width))
        for name, rows, width in [
            ("cross entropy", 512, 50_257),
            ("distillation", 1024, 4096),
            ("norms", 4096, 1024),
        ]
    ),
]
