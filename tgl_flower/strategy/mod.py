"""`relay_mod`: direct traffic between a ClientApp and the relays."""

from flwr.app import ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import blend, keys_of
from tgl_flower.strategy.flower_private import running_mods
from tgl_flower.strategy.layout import UnusableReply
from tgl_flower.strategy.replies import content_of, model_of
from tgl_flower.strategy.ticket import Ticket

# The record by which a reply says that its model went straight to the relays.
RECEIPT = "tgl-flower.receipt"


def relay_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Pull the leaf's model from the relays and push the trained one back, past the ServerApp.

    Put it first: `ClientApp(mods=[relay_mod, ...])`. It does nothing under other strategies, or
    where the node cannot reach the relays, as in a deployment.
    """
    ticket = Ticket.read(message)
    network = ticket.address.connect() if ticket else None
    if ticket is None or network is None:
        return call_next(message, context)

    entered, app_mods = running_mods()
    if entered[:1] != [relay_mod]:
        return _refusal(
            message,
            "relay_mod must be the first mod, as in ClientApp(mods=[relay_mod, ...]). A mod "
            "before it, such as a privacy mod, would see the model only after it was pushed.",
        )

    [errand] = ticket.errands
    if ticket.arrays_key not in message.content:
        stored = network.pull(keys_of([errand.recipe]))
        arrays = ticket.layout.unpack(blend(errand.recipe, stored))
        message.content = RecordDict({ticket.arrays_key: arrays, **message.content})
    if message.metadata.message_type != MessageType.TRAIN:
        return call_next(message, context)

    outbox = Outbox()
    try:
        reply = call_next(message, context)
        model, weight = model_of(content_of(reply), ticket.layout, ticket.weight_key)
        outbox.add(errand.leaf, model, weight, errand.targets)
    except UnusableReply as problem:
        return _refusal(message, str(problem))
    finally:
        ticket.deliver(network, outbox)
    records = {k: v for k, v in reply.content.items() if k not in reply.content.array_records}
    receipt = ConfigRecord({"on-every-handler": relay_mod in app_mods})
    reply.content = RecordDict({**records, RECEIPT: receipt})
    return reply


def _refusal(message: Message, reason: str) -> Message:
    return Message(Error(code=0, reason=reason), reply_to=message)
