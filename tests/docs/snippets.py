"""Runs the docs' Python, and then the strategies and apps that it made."""

import ast
import doctest
import textwrap
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from tests.docs.scale import fewer_rounds
from tgl_flower.app import demo
from tgl_flower.app.grids import LocalGrid
from tgl_flower.strategy import LGA, TGL

_NODES = 12


def execute(source, name):
    """A block must import all that it uses, but for the names in `_readers_names`."""
    if source.startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(source, {}, name, name, 0)
        failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
        assert attempted
        assert not failed
        return
    names = _readers_names()
    readers_app = names["app"]
    tree = _Small().visit(ast.parse(textwrap.dedent(source)))
    exec(compile(tree, name, "exec"), names)
    if "strategy" in names:
        result = names.get("result") or names["strategy"].start(names["grid"], names["arrays"], 2)
        _check_learned(result)
    if isinstance(names["app"], ServerApp):
        _drive_server(names["app"])
    elif names["app"] is not readers_app:
        _check_learned(TGL().start(_grid(names["app"]), names["arrays"], 2))
    elif "@app." in source:
        _drive_gradient_handler(names)


def sides_of(diff):
    """The code before a diff and after it, with a function's lines moved out to the margin."""
    lines = diff.splitlines()
    return ["\n".join(x[1:].lstrip() for x in lines if not x.startswith(gone)) for gone in "+-"]


def _readers_names():
    """What the pages take to be in the reader's project already."""
    inputs, labels = torch.eye(4), torch.arange(4) % 2
    classes = ArrayRecord, ClientApp, Context, FedAvg, Message, RecordDict, TGL
    return {kind.__name__: kind for kind in classes} | {
        "__name__": __name__,
        "app": ClientApp(),
        "grid": _grid(ClientApp()),
        "arrays": demo.initial_arrays(),
        "initial_ndarrays": [np.zeros(3)],
        "your_other_mod": lambda message, context, call_next: call_next(message, context),
        "model": torch.nn.Linear(4, 2),
        "my_minibatch": lambda context, number: (inputs, labels),
        "loss_of": torch.nn.functional.cross_entropy,
    }


class _Small(ast.NodeTransformer):
    """Fewer rounds, and absolute paths that start from the working directory."""

    def visit_keyword(self, node):
        if node.arg == "num_rounds":
            node.value.value = 1 + fewer_rounds(node.value.value)
        return self.generic_visit(node)

    def visit_Constant(self, node):
        if isinstance(node.value, str) and node.value.startswith("/"):
            node.value = f"{Path.cwd()}{node.value}"
        return node


def _grid(app):
    app.train()(demo.train)
    app.evaluate()(demo.evaluate)
    return LocalGrid(app, _NODES)


def _check_learned(result):
    [weights] = result.arrays.to_numpy_ndarrays()
    [_, (inputs, labels)] = demo._digits()
    assert np.mean((inputs @ weights).argmax(axis=1) == labels) > 0.5  # guessing gives 0.1


def _drive_server(app):
    seen = []

    class Client(NumPyClient):
        def fit(self, parameters, config):
            seen.append(parameters[0][0])
            return [parameters[0] + 1], 1, {}

        def evaluate(self, parameters, config):
            return 0.0, 1, {}

    nodes = ClientApp(client_fn=lambda context: Client().to_client())
    app(LocalGrid(nodes, 4), Context(1, 1, {}, RecordDict(), {}))
    assert seen[0] == 0
    assert max(seen) > 0


def _drive_gradient_handler(names):
    model, (inputs, labels) = names["model"], names["my_minibatch"](None, 1)
    before = names["loss_of"](model(inputs), labels).item()
    arrays = ArrayRecord(model.state_dict())
    result = LGA("ring", lr=0.1).start(LocalGrid(names["app"], 4), arrays, 2)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    assert names["loss_of"](model(inputs), labels).item() < before
