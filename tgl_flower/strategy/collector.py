"""The replies of one round's push stage, on their way from the grid to the relays."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from tgl_flower.relays.push import Errand, Outbox
from tgl_flower.strategy.layout import Layout, UnusableReply
from tgl_flower.strategy.mod import RECEIPT, PushedArrays, refuse_edits
from tgl_flower.strategy.replies import content_of, model_of, weight_of


@dataclass(frozen=True)
class Conventions:
    """What the ClientApp and the ServerApp have agreed on."""

    layout: Layout
    record_keys: Mapping[str, tuple[str, str]]  # by message type: the arrays' and the config's
    weight_key: str | None
    built_in: bool  # the nodes reach the relays by themselves, and report their moments


class Collector:
    """Checks the replies in sender order, and adds the models that they carry to an outbox."""

    def __init__(
        self, sent: Mapping[int, tuple[Message, Errand]], conventions: Conventions, outbox: Outbox
    ) -> None:
        self.sent = sent  # by node id, in sender order
        self.outbox = outbox
        self.contents: list[RecordDict] = []  # of the usable replies
        self.receipts: list[Any] = []  # of the usable replies; None where there was no relay_mod
        self.problems: dict[int, str] = {}  # by node id
        self.away: dict[int, tuple[Message, Errand]] = {}  # what is left for a later round
        self._conventions = conventions
        self._unread = deque(sent)
        self._replies: dict[int, Message] = {}

    def take_early(self, reply: Message) -> None:
        """Read a reply when its turn comes, and drop its model, so that few are held at once."""
        node = reply.metadata.src_node_id
        if node in self.sent and self._id_of(node) == reply.metadata.reply_to_message_id:
            self._replies[node] = reply
        while self._unread and self._unread[0] in self._replies:
            self._read(self._unread.popleft(), drop_model=True)

    def take_rest(self, replies: Iterable[Message], busy: Collection[int] = ()) -> None:
        """Read all that is still unread. The nodes that are `busy` may answer later."""
        self._replies.update((reply.metadata.src_node_id, reply) for reply in replies)
        while self._unread:
            if (node := self._unread.popleft()) in busy and node not in self._replies:
                self.away[node] = self.sent[node]
            else:
                self._read(node, drop_model=False)

    def reconcile(self, heard: set[int], grid: Grid) -> None:
        """A leaf whose model reached the relays took part, even if its reply came too late."""
        pushed = [node for node in self.problems if self.sent[node][1].leaf in heard]
        if any(node in self._replies and self._replies[node].has_content() for node in pushed):
            refuse_edits()  # relay_mod found this reply usable, so it was changed afterwards
        missing = [self._id_of(node) for node in pushed if node not in self._replies]
        if missing and _any_handed_out(missing, grid):
            refuse_edits()
        for node in pushed:
            del self.problems[node]

    def _id_of(self, node: int) -> str:
        return self.sent[node][0].metadata.message_id

    def _read(self, node: int, drop_model: bool) -> None:
        reply, errand, agreed = self._replies.get(node), self.sent[node][1], self._conventions
        try:
            content = RecordDict(dict(content_of(reply)))
            receipt = content.pop(RECEIPT, None)
            if receipt is not None:
                pushed = [content.pop(key) for key in content.array_records]
                reweighed = weight_of(content, agreed.weight_key) != receipt["weight"]
                if reweighed or [type(record) for record in pushed] != [PushedArrays]:
                    refuse_edits()
            elif not agreed.built_in:
                model, weight = model_of(content, agreed.layout, agreed.weight_key)
                self.outbox.add(errand, model, weight)
        except UnusableReply as problem:
            self.problems[node] = str(problem)
            return
        if drop_model:
            for record in content.array_records.values():
                record.clear()
        self.contents.append(content)
        self.receipts.append(receipt)


def _any_handed_out(message_ids: list[str], grid: Grid) -> bool:
    """A grid still has, or still awaits, a late reply. One that it handed out, it has forgotten."""
    try:
        return any(reply.has_error() for reply in grid.pull_messages(message_ids))
    except KeyError:  # how the simulation's grid says so
        return True
