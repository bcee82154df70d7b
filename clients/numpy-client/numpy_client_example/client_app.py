import numpy as np
from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar
from sklearn.datasets import load_digits

Metrics = dict[str, Scalar]


class LeastSquaresClient(NumPyClient):
    """Fits a linear map from this node's digits to their one-hot classes."""

    def __init__(self, node: int, nodes: int) -> None:
        pixels, labels = load_digits(return_X_y=True)
        inputs, targets = pixels[node::nodes] / 16 - 0.3, np.eye(10)[labels[node::nodes]]
        self.test_inputs, self.inputs = np.split(inputs, [len(inputs) // 5])
        self.test_targets, self.targets = np.split(targets, [len(inputs) // 5])

    def fit(self, parameters: NDArrays, config: Metrics) -> tuple[NDArrays, int, Metrics]:
        [weights] = parameters
        for _ in range(10):
            errors = self.inputs @ weights - self.targets
            weights = weights - 0.2 * self.inputs.T @ errors / len(errors)
        return [weights], len(self.inputs), {"solver": "gradient descent"}

    def evaluate(self, parameters: NDArrays, config: Metrics) -> tuple[float, int, Metrics]:
        outputs = self.test_inputs @ parameters[0]
        loss = float(np.mean((outputs - self.test_targets) ** 2))
        accuracy = float(np.mean(outputs.argmax(axis=1) == self.test_targets.argmax(axis=1)))
        return loss, len(outputs), {"accuracy": accuracy}


def client_fn(context: Context) -> Client:
    place = context.node_config
    return LeastSquaresClient(int(place["partition-id"]), int(place["num-partitions"])).to_client()


app = ClientApp(client_fn=client_fn)
