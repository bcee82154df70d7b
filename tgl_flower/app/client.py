"""The built-in ClientApp. Each node hosts a cohort of leaves, and trains them together.

Under a gossip strategy it reaches the relays by its ticket, as `relay_mod` does for one leaf.
Under FedAvg it replies with its cohort's mean and weight, which is exactly FedAvg over the leaves.
"""

from collections.abc import Callable, Iterator, Sequence
from math import isfinite

from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from tgl_flower.app.scoring import score
from tgl_flower.app.workers import DIVERGED
from tgl_flower.app.workload import Workload
from tgl_flower.data.cohort import cohort_of
from tgl_flower.errors import Diverged, SettingError, TGLError
from tgl_flower.relays.memory import to_numpy
from tgl_flower.relays.moments import Moments
from tgl_flower.relays.network import Network
from tgl_flower.relays.push import Outbox
from tgl_flower.relays.recipes import Recipe, blend, keys_of
from tgl_flower.relays.sums import WeightedSum
from tgl_flower.strategy.layout import Layout
from tgl_flower.strategy.ticket import Ticket
from tgl_flower.training.gradients import Pass, gradients
from tgl_flower.vectors import Vector, is_finite

_HELD_BYTES = 100_000_000


def _plain_errors(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Reply with an error that explains itself, where raising it would log a traceback."""
    try:
        return call_next(message, context)
    except TGLError as error:
        code = DIVERGED if isinstance(error, Diverged) else 0
        return Message(Error(code, str(error)), reply_to=message)


app = ClientApp(mods=[_plain_errors])


@app.query()
def introduce(message: Message, context: Context) -> Message:
    """Load the data, and say which leaves this node hosts."""
    leaves = _cohort(_workload(message), context)
    place = {key: int(context.node_config[key]) for key in ("partition-id", "num-partitions")}
    return _reply(message, MetricRecord({**place, "first": leaves.start, "count": len(leaves)}))


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train the leaves that a relay drew, or under FedAvg the whole cohort."""
    if (ticket := Ticket.read(message)) is None:
        return _train_for_server(message, context)
    if ticket.errands[0].minibatch:
        return _take_gradients(message, ticket)
    network, model_at = _pull(ticket, [errand.recipe for errand in ticket.errands])
    place = {errand.leaf: index for index, errand in enumerate(ticket.errands)}
    outbox = Outbox(
        ticket.alone, _workload(message).state.num_parameters, ticket.wire, ticket.version
    )
    metrics = MetricRecord()
    trained = _trained(message, list(place), lambda leaf: model_at(place[leaf]), metrics)
    # In a flat graph no two leaves share a sum, so the outbox would hold every one's model.
    unshared = all(share == 1 for errand in ticket.errands for _, share in errand.targets)
    for errand, (model, weight) in zip(ticket.errands, trained, strict=True):
        outbox.add(errand, model, weight)
        if unshared and len(outbox.sums) * model.nbytes > _HELD_BYTES:
            ready = outbox.take_sums()
            network.deliver(ticket.version, ticket.sender, ready.sums, ready, early=True)
    ticket.deliver(network, outbox)
    return _reply(message, metrics)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """Score the model of each errand on the ticket, or the one in the message."""
    workload = _workload(message)
    if (ticket := Ticket.read(message)) is None:
        model = _carried(message)[1]
        leaves = _cohort(workload, context) if message.content["config"]["for-cohort"] else range(0)
        return _reply(message, score(workload, lambda _: model, [0] * (len(leaves) or 1), leaves))
    recipes = list(dict.fromkeys(errand.recipe for errand in ticket.errands))
    numbers = {recipe: number for number, recipe in enumerate(recipes)}
    models = [numbers[errand.recipe] for errand in ticket.errands]
    model_at = _pull(ticket, recipes)[1]
    return _reply(message, score(workload, model_at, models, [e.leaf for e in ticket.errands]))


def _take_gradients(message: Message, ticket: Ticket) -> Message:
    recipes = list(dict.fromkeys(errand.recipe for errand in ticket.errands))
    network, model_at = _pull(ticket, recipes)
    models = {recipe: model_at(place) for place, recipe in enumerate(recipes)}
    passes = [Pass(models[e.recipe], e.leaf, e.minibatch, e.is_own) for e in ticket.errands]
    outbox, losses = Outbox(), 0.0
    for errand, done in zip(ticket.errands, gradients(_workload(message).sgd, passes), strict=True):
        outbox.add_gradient(errand, done.gradient, done.model)
        if errand.is_own:
            losses += done.loss
            if not (isfinite(done.loss) and is_finite(done.gradient)):
                raise _diverged(message, f"gradient of leaf {errand.leaf}")
    ticket.deliver(network, outbox)
    return _reply(message, MetricRecord({"leaves": len(outbox.leaves), "loss-sum": losses}))


def _train_for_server(message: Message, context: Context) -> Message:
    layout, start = _carried(message)
    total, moments, metrics = WeightedSum(), Moments(), MetricRecord()
    workload = _workload(message)
    cohort = _cohort(workload, context)
    for model, weight in _trained(message, cohort, lambda _: start, metrics):
        total.add(model, weight)
        moments.merge(Moments(1, model, measured=workload.state.num_parameters))
    metrics.update({"weight": total.weight, "squares": moments.squares})
    reply = _reply(message, metrics)
    reply.content["arrays"] = layout.unpack(to_numpy(total.mean()) if cohort else start)
    if len(cohort) > 1 and message.content["config"]["weighted"]:
        # The consensus distance needs the plain mean, which is then not the one in `arrays`.
        reply.content["observed"] = ConfigRecord({"mean": to_numpy(moments.mean).tobytes()})
    return reply


def _trained(
    message: Message,
    leaves: Sequence[int],
    model_of: Callable[[int], Vector],
    metrics: MetricRecord,
) -> Iterator[tuple[Vector, float]]:
    """Each leaf's trained model and weight. Their number and summed loss go into `metrics`."""
    config, sgd = message.content.config_records["config"], _workload(message).sgd
    round_number, losses = int(str(config["server-round"])), 0.0
    for leaf in sgd.train(leaves, model_of, round_number):
        if not isfinite(leaf.loss):
            raise _diverged(message, f"model of leaf {leaf.leaf}")
        losses += leaf.loss
        yield leaf.model, float(len(sgd.shards[leaf.leaf]) if config["weighted"] else 1)
    metrics.update({"leaves": len(leaves), "loss-sum": losses})


def _diverged(message: Message, what: str) -> Diverged:
    number, lr = message.content["config"]["server-round"], _workload(message).sgd.training.lr
    return Diverged.at(int(str(number)), f"the {what} is no longer finite", lr)


def _pull(ticket: Ticket, recipes: Sequence[Recipe]) -> tuple[Network, Callable[[int], Vector]]:
    """The relays, and the model of the recipe at each place."""
    if (network := ticket.address.connect()) is None:
        raise SettingError(
            "The built-in ClientApp cannot reach the relays: it is for simulation. In a "
            "deployment, use a ClientApp of your own."
        )
    keys = keys_of(recipes)
    if len(keys) == sum(map(len, recipes)) and len(keys) * ticket.layout.num_bytes > _HELD_BYTES:
        # No stored model is needed twice, so each is fetched only when its turn comes.
        return network, lambda place: blend(
            recipes[place], network.borrow(keys_of([recipes[place]]))
        )
    stored = network.borrow(keys)
    return network, lambda place: blend(recipes[place], stored)


def _carried(message: Message) -> tuple[Layout, Vector]:
    arrays = message.content.array_records["arrays"]
    layout = Layout.of(arrays)
    return layout, layout.pack(arrays)


def _workload(message: Message) -> Workload:
    return Workload.build(str(message.content["config"]["workload"]))


def _cohort(workload: Workload, context: Context) -> range:
    if not {"partition-id", "num-partitions"} <= context.node_config.keys():
        raise SettingError("The built-in ClientApp needs partition-id and num-partitions.")
    node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    return cohort_of(node, nodes, len(workload.sgd.shards))


def _reply(message: Message, metrics: MetricRecord) -> Message:
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
