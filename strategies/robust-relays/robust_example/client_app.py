from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from tgl_flower.app import demo
from tgl_flower.strategy import relay_mod


def hostile_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Every tenth leaf sends -10 times its model."""
    reply = call_next(message, context)
    if int(context.node_config["partition-id"]) % 10 == 9:
        for key, arrays in reply.content.array_records.items():
            reply.content[key] = ArrayRecord([-10 * array for array in arrays.to_numpy_ndarrays()])
    return reply


app = ClientApp(mods=[relay_mod, hostile_mod])
app.train()(demo.train)
app.evaluate()(demo.evaluate)
