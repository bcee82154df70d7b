"""From an experiment's settings to its protocol and its strategy."""

from dataclasses import replace
from typing import Any

from tgl_flower.app.protocol_settings import ELLSettings, RelaySettings, TGLSettings
from tgl_flower.app.settings import Settings
from tgl_flower.errors import require_count
from tgl_flower.protocols import EpidemicLocal, Protocol, Tiered, draw_plan
from tgl_flower.strategy import TGL, Gossip
from tgl_flower.strategy.hosting import MAX_ACTORS


def protocol_of(settings: Settings) -> Protocol:
    """The protocol that the settings describe. FedAvg's is one relay that draws every leaf."""
    if isinstance(settings.protocol, RelaySettings):
        return gossip_strategy(settings).protocol_for(settings.num_leaves)
    return Tiered(1, settings.num_leaves, 0, 1)


def with_budgets(settings: Settings) -> Settings:
    """The settings with TGL's open budgets filled in. Refuses a protocol that cannot run."""
    if not isinstance(settings.protocol, RelaySettings):
        return settings
    protocol = protocol_of(settings)
    draw_plan(protocol, settings.num_leaves, 1, settings.seed)
    return replace(settings, protocol=replace(settings.protocol, **vars(protocol)))


def gossip_strategy(settings: Settings, **more: Any) -> Gossip:
    keywords = settings.protocol.keywords() | more
    keywords.update(seed=settings.seed)
    if keywords["relay_actors"] is not None:
        require_count("relay_actors", keywords["relay_actors"], most=MAX_ACTORS)
    if settings.engine == "local":
        keywords["relay_actors"] = 0  # even if an earlier job of the sweep started Ray
    if isinstance(settings.protocol, TGLSettings):
        return TGL(**keywords)
    assert isinstance(settings.protocol, ELLSettings)
    return Gossip(EpidemicLocal(keywords.pop("degree"), keywords.pop("direction")), **keywords)
