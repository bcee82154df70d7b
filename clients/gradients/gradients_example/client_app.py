from functools import cache

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from torch import Tensor, nn

app = ClientApp()


def new_model() -> nn.Module:
    return nn.Linear(64, 10)


def model_in(message: Message) -> nn.Module:
    model = new_model()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


@cache
def digits(held_out: bool) -> tuple[Tensor, Tensor]:
    """Every fifth digit is held out."""
    inputs, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    rows = (torch.arange(len(labels)) % 5 == 0) == held_out
    return (inputs[rows].float() - 5) / 6, labels[rows]


def minibatch(context: Context, number: int) -> tuple[Tensor, Tensor]:
    """A node sees only the odd digits or only the even ones. One number gives the same rows."""
    node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    inputs, labels = digits(held_out=False)
    own = torch.where(labels % 2 == node % 2)[0][node // 2 :: (nodes + 1) // 2]
    rows = own[torch.randperm(len(own), generator=torch.Generator().manual_seed(number))[:32]]
    return inputs[rows], labels[rows]


@app.train()
def train(message: Message, context: Context) -> Message:
    """The gradient of a model, this node's or a neighbour's, on this node's minibatch."""
    model = model_in(message)
    inputs, labels = minibatch(context, int(message.content["config"]["minibatch"]))
    loss = nn.functional.cross_entropy(model(inputs), labels)
    loss.backward()
    named = model.named_parameters(remove_duplicate=False)  # a tied weight under each of its names
    gradients = ArrayRecord({name: each.grad for name, each in named if each.grad is not None})
    metrics = MetricRecord({"loss": loss.item()})
    return Message(RecordDict({"gradients": gradients, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """Accuracy on all ten classes."""
    inputs, labels = digits(held_out=True)
    accuracy = (model_in(message)(inputs).argmax(dim=1) == labels).float().mean().item()
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
