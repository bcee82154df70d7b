"""One run of LGA or a baseline: from steps to messages, and from replies to gradients."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from numpy.random import Generator

from tgl_flower.relays.descent import Descent
from tgl_flower.relays.push import Errand, Outbox
from tgl_flower.relays.recipes import Recipe
from tgl_flower.strategy.gradient_replies import GradientReader
from tgl_flower.strategy.layout import UnusableReply
from tgl_flower.strategy.replies import content_of
from tgl_flower.strategy.session import Session
from tgl_flower.updates.algorithm import Step
from tgl_flower.vectors import Vector


@dataclass
class Heard:
    """What the agents' own passes gave in a round."""

    contents: list[RecordDict] = field(default_factory=list)  # of the usable replies
    problems: dict[int, str] = field(default_factory=dict)  # by node id
    leaves: set[int] = field(default_factory=set)


class GradientSession(Session):
    """A built-in node gets one ticket for all its passes, and reaches the relays itself.

    Any other node gets a message for each pass, with the model in it, and this class pushes for it.
    """

    exchange: Descent
    exchange_class = Descent

    def seat(self, nodes: Iterable[int], rng: Generator) -> None:
        """The graph keeps its agents. One whose node has left goes on mixing, without steps."""

    def begin_step(self, step: Step, config: ConfigRecord) -> list[Message]:
        """Open the relays. Return the messages that ask for the step's gradients."""
        errands = self.exchange.open_step(step, self.cohorts.values())
        self._carried, self._direct = {}, self._direct or set()
        self._models: dict[Recipe, Vector] = {}
        if self._conventions.built_in:
            messages = self.messages(MessageType.TRAIN, errands, config)
            self._sent = [(m, its[0]) for m, its in zip(messages, errands.values(), strict=True)]
            return messages
        self._models = dict(
            self._blended({each.recipe for its in errands.values() for each in its})
        )
        self._carried = {recipe: self.layout.unpack(x) for recipe, x in self._models.items()}
        self._sent = [
            (message, each)
            for sender, its in errands.items()
            for each in its
            for message in self.messages(MessageType.TRAIN, {sender: [each]}, _for(each, config))
        ]
        return [message for message, _ in self._sent]

    def end_step(self, replies: Iterable[Message], reader: GradientReader, heard: Heard) -> None:
        """Push the gradients that came in replies, and close the relays."""
        outbox, built_in = Outbox(), self._conventions.built_in
        # A built-in node has one message, which gets a new id if its worker is replaced.
        answers = {
            reply.metadata.src_node_id if built_in else reply.metadata.reply_to_message_id: reply
            for reply in replies
        }
        for message, errand in self._sent:
            own, its = built_in or errand.is_own, message.metadata
            try:
                content = content_of(answers.get(its.dst_node_id if built_in else its.message_id))
                if not built_in:
                    passed = reader.read(content, self._models[errand.recipe], own)
                    outbox.add_gradient(errand, *passed)
            except UnusableReply as problem:
                if own:
                    heard.problems[its.dst_node_id] = str(problem)
            else:
                heard.contents += [content] if own else []
        self._network.deliver(self.exchange.version, -1, outbox.gradients, outbox)
        heard.leaves |= self.exchange.close()
        self._sent, self._models, self._carried = [], {}, {}


def _for(errand: Errand, config: ConfigRecord) -> ConfigRecord:
    # The owner also keeps two passes' messages from being equal, while their models are.
    own = {"minibatch": errand.minibatch, "cross-gradient": not errand.is_own}
    return ConfigRecord({**config, **own, "model-owner": errand.owner})
