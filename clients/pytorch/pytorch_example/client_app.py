import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from torch import Tensor, nn

app = ClientApp()


def new_model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))


def load(message: Message, context: Context, held_out: bool) -> tuple[nn.Module, Tensor, Tensor]:
    """The model in the message, and this node's digits. Every fifth one is held out."""
    model = new_model()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    inputs, labels = map(torch.as_tensor, load_digits(return_X_y=True))
    node, nodes = (
        int(context.node_config["partition-id"]),
        int(context.node_config["num-partitions"]),
    )
    rows = torch.arange(node, len(labels), nodes)
    rows = rows[(torch.arange(len(rows)) % 5 == 0) == held_out]
    return model, inputs[rows].float() / 16, labels[rows]


@app.train()
def train(message: Message, context: Context) -> Message:
    model, inputs, labels = load(message, context, held_out=False)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(10):
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimiser.step()
    metrics = MetricRecord({"loss": loss.item(), "num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, inputs, labels = load(message, context, held_out=True)
    accuracy = (model.eval()(inputs).argmax(dim=1) == labels).float().mean().item()
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
