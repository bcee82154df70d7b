import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

app = ClientApp()


def split(context: Context) -> list[np.ndarray]:
    """This node's training inputs, test inputs, training labels and test labels."""
    inputs, labels = load_digits(return_X_y=True)
    share = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    return train_test_split(inputs[share] / 16, labels[share], test_size=0.2, random_state=0)


def classifier(message: Message) -> SGDClassifier:
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.05, random_state=0)
    model.classes_ = np.arange(10)
    model.coef_, model.intercept_ = message.content.array_records["arrays"].to_numpy_ndarrays()
    return model


@app.train()
def train(message: Message, context: Context) -> Message:
    inputs, _, labels, _ = split(context)
    model = classifier(message).partial_fit(inputs, labels)
    arrays = ArrayRecord([model.coef_, model.intercept_])
    metrics = MetricRecord({"num-examples": len(labels)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    _, inputs, _, labels = split(context)
    accuracy = float(classifier(message).score(inputs, labels))
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
