"""`relay_mod`: direct traffic between a ClientApp and the relays."""

from typing import Any, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from tgl_flower.errors import RunError
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import blend, keys_of
from tgl_flower.strategy.flower_private import running_mods
from tgl_flower.strategy.layout import UnusableReply
from tgl_flower.strategy.replies import content_of, model_of
from tgl_flower.strategy.ticket import Ticket

# The record by which a reply says that its model went straight to the relays.
RECEIPT = "tgl-flower.receipt"


def refuse_edits(*_: Any) -> NoReturn:
    """Stop server code that counts on a say in what the relays have already received."""
    raise RunError(
        "The ServerApp filters, edits or reads the models in the replies, but with relay_mod "
        "they have already reached the relays. Remove relay_mod to filter or edit replies, or use "
        "relay_strategy. Flower's central differential privacy wrappers cannot work either way."
    )


class PushedArrays(ArrayRecord):
    """Stands in a reply where its model was, so that a loop over the arrays cannot pass idly."""

    __getitem__ = __setitem__ = __iter__ = __len__ = keys = values = items = refuse_edits


def relay_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Pull the leaf's model from the relays and push the trained one back, past the ServerApp.

    Put it first: `ClientApp(mods=[relay_mod, ...])`. It does nothing under other strategies, or
    where the node cannot reach the relays, as in a deployment.
    """
    ticket = Ticket.read(message)
    network = ticket.address.connect() if ticket else None
    if ticket is None or network is None:
        return call_next(message, context)

    entered, apps = running_mods()
    if entered != [relay_mod] or len(apps) != 1:
        return _refusal(
            message,
            "relay_mod must be the first mod, and there once: ClientApp(mods=[relay_mod, ...]). "
            "A mod before it, such as a privacy mod, would see the model only after its push.",
        )

    [errand] = ticket.errands
    if ticket.arrays_key not in message.content:
        stored = network.pull(keys_of([errand.recipe]))
        arrays = ticket.layout.unpack(blend(errand.recipe, stored))
        message.content = RecordDict({ticket.arrays_key: arrays, **message.content})
    if message.metadata.message_type != MessageType.TRAIN:
        return call_next(message, context)

    outbox = Outbox(alone=True, wire=ticket.wire, version=ticket.version)
    try:
        reply = call_next(message, context)
        model, weight = model_of(content_of(reply), ticket.layout, ticket.weight_key)
        outbox.add(errand, model, weight)
    except UnusableReply as problem:
        return _refusal(message, str(problem))
    finally:
        ticket.deliver(network, outbox)
    records = {
        key: PushedArrays() if isinstance(record, ArrayRecord) else record
        for key, record in reply.content.items()
    }
    receipt = ConfigRecord({"weight": weight, "on-every-handler": relay_mod in apps[0]})
    reply.content = RecordDict({**records, RECEIPT: receipt})
    return reply


def _refusal(message: Message, reason: str) -> Message:
    return Message(Error(code=0, reason=reason), reply_to=message)
