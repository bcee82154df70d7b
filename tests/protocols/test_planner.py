import re
import time
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from tests.protocols import reference
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Budgets, Configuration, Tiered, best_configurations, draw_plan
from tgl_flower.protocols.candidates import Candidates
from tgl_flower.protocols.search import mixing_error
from tgl_flower.protocols.theory import betas
from tgl_flower.strategy import TGL

SAMPLINGS = ["random", "balanced"]


def facts(leaves, budgets, sampling="random"):
    return Configuration.of(Candidates.of(leaves, sampling, *budgets))


def loads(plan):
    """At the busiest relay and at the busiest leaf, counted link by link."""
    push, hop, pull = (stage.toarray() > 0 for stage in (plan.push, *plan.gossip, plan.pull))
    relays = push.sum(axis=1) + hop.sum(axis=0) + hop.sum(axis=1) - 2 + pull.sum(axis=0)
    return relays.max(), (push.sum(axis=0) + pull.sum(axis=1)).max()


@pytest.mark.parametrize("budgets", [(20, 10, 5, 1), (7, 3, 2, 2), (3, 100, 2, 3), (1, 9, 0, 1)])
def test_stated_loads_are_exact_when_balanced_and_rarely_exceeded_at_random(budgets):
    even, chosen = facts(100, budgets, "balanced"), facts(100, budgets)
    plan = draw_plan(even.protocol, 100, 1, 0)
    assert (plan.edges, *loads(plan)) == (even.edges, even.relay_load, even.leaf_load)

    seen = np.array([loads(draw_plan(chosen.protocol, 100, r, 0)) for r in range(300)])
    stated = np.array([chosen.relay_load, chosen.leaf_load])
    assert ((seen > stated).sum(axis=0) <= binom.ppf(0.999, 300, 0.01)).all()
    assert (stated <= 1.1 * seen.max(axis=0)).all()


@pytest.mark.parametrize(("leaves", "budgets", "_"), reference.TGL_EDGES)
def test_a_random_relays_load_holds_under_its_exact_distribution(leaves, budgets, _):
    relays, push, gossip, pull = budgets
    senders = binom.pmf(np.arange(relays), relays - 1, gossip / (relays - 1))
    picked = np.convolve(senders, binom.pmf(np.arange(leaves + 1), leaves, pull / relays))
    assert picked[facts(leaves, budgets).relay_load - push - gossip + 1 :].sum() <= 0.01 / relays


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(
    "limits",
    [
        {"max_relay_load": 14},
        {"max_relay_load": 20, "max_edges": 70},
        {"max_relay_load": 25, "max_leaf_load": 5, "relay_failures": 1},
        {"max_edges": 40},
    ],
)
def test_the_first_choice_is_that_of_trying_everything(limits, sampling):
    every = np.indices((24, 24, 23, 24)).reshape(4, -1)
    relays, push, gossip, pull = every
    usable = (push > 0) & (gossip < relays) & (pull <= relays)
    tried = Candidates.of(23, sampling, *every)[usable & (pull > limits.get("relay_failures", 0))]
    costs = [name.removeprefix("max_") for name in limits if name.startswith("max_")]
    for cost in costs:
        tried = tried[getattr(tried, cost) <= limits[f"max_{cost}"]]

    found = best_configurations(23, sampling=sampling, **limits)

    assert found[0].error == pytest.approx(mixing_error(tried).min())
    assert all(getattr(each, cost) <= limits[f"max_{cost}"] for each in found for cost in costs)
    assert [each.edges for each in found] == sorted({each.edges for each in found}, reverse=True)


def test_perfect_agreement_among_few_leaves_ranks_below_the_papers_choice():
    trap, papers = facts(100, (3, 1, 2, 1)), facts(100, (20, 10, 5, 1))
    assert trap.contraction < papers.contraction
    assert trap.error > 10 * papers.error


@pytest.mark.parametrize(("leaves", "budgets", "edges"), reference.TGL_EDGES)
def test_every_configuration_of_table_2_is_bettered(leaves, budgets, edges):
    theirs, load = betas(Tiered(*budgets), leaves), facts(leaves, budgets).relay_load
    [ours] = best_configurations(leaves, max_relay_load=load, max_edges=edges - 1, top=1)
    plan, beta = draw_plan(ours.protocol, leaves, 1, 0), betas(ours.protocol, leaves)
    assert beta.tgl <= theirs.tgl
    assert beta.prime <= theirs.prime
    assert plan.edges < edges
    assert loads(plan)[0] <= load


@pytest.mark.parametrize(
    ("sampling", "loads_as", "exceptions"), [("random", "random", 6), (None, "balanced", 2)]
)
def test_the_documented_exceptions_under_stricter_terms(sampling, loads_as, exceptions):
    page = (Path(__file__).parents[2] / "docs/planning.md").read_text()
    found = []
    for leaves, budgets, edges in reference.TGL_EDGES:
        theirs, load = facts(leaves, budgets), facts(leaves, budgets, loads_as).relay_load
        limits = {"max_relay_load": load, "max_edges": edges - 1, "sampling": sampling}
        [ours] = best_configurations(leaves, top=1, **limits)
        if ours.contraction > theirs.contraction or ours.drift > theirs.drift:
            found.append(f"{budgets} at {leaves}")
    assert len(found) == exceptions
    assert all(each in page for each in found)


def test_every_leaf_hears_a_live_relay_whichever_two_are_down():
    for chosen in best_configurations(30, max_relay_load=25, relay_failures=2):
        pull = draw_plan(chosen.protocol, 30, 1, 0).pull.toarray()
        for down in combinations(range(chosen.num_relays), 2):
            assert np.delete(pull, down, axis=1).any(axis=1).all()


@pytest.mark.parametrize("sampling", [None, "random"])
@pytest.mark.parametrize(
    ("leaves", "limits"),
    [
        (100, {"max_edges": 50}),
        (100, {"max_relay_load": 1}),
        (100, {"max_relay_load": 10, "max_edges": 210, "relay_failures": 1}),
        (100, {"max_relay_load": 1, "max_leaf_load": 1, "max_edges": 1}),
        (5000, {"max_relay_load": 25, "max_edges": 5100}),
    ],
)
def test_each_way_out_of_impossible_limits_works(leaves, limits, sampling):
    with pytest.raises(SettingError, match="No configuration") as refusal:
        best_configurations(leaves, sampling=sampling, **limits)
    for way in str(refusal.value).split("To get one, ")[1].split(", or "):
        relaxed = {name: int(value) for name, value in re.findall(r"(\w+) to (\d+)", way)}
        assert best_configurations(leaves, sampling=sampling, top=1, **limits | relaxed)
        if way.startswith("raise") and len(relaxed) == 1:
            less = {name: value - 1 for name, value in relaxed.items()}
            with pytest.raises(SettingError, match="No configuration"):
                best_configurations(leaves, sampling=sampling, **limits | less)


def test_a_million_leaves_take_little_time():
    began = time.process_time()
    assert len(best_configurations(1_000_000, max_relay_load=5000, max_leaf_load=20)) == 5
    assert time.process_time() - began < 2


@pytest.mark.parametrize(("leaves", "sampling"), list(product([7, 100, 350, 9973], SAMPLINGS)))
def test_automatic_budgets_do_no_worse_than_the_square_root_rule(leaves, sampling):
    rule = facts(leaves, Budgets(gossip_graph="ell").chosen_for(leaves).budgets)
    chosen = TGL(sampling=sampling).protocol_for(leaves)
    ours = facts(leaves, chosen.budgets, sampling)
    assert chosen.sampling == sampling
    assert chosen.num_relays * chosen.push_budget >= leaves
    assert ours.error <= rule.error
    assert ours.edges <= rule.edges
    assert ours.relay_load <= rule.relay_load
    assert sampling == "random" or ours.error < rule.error / 2


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize(
    "given", [{"gossip_budget": 0}, {"gossip_budget": 70}, {"pull_budget": 3}, {"num_relays": 90}]
)
def test_automatic_budgets_keep_those_given(given, sampling):
    chosen = TGL(sampling=sampling, **given).protocol_for(60)
    assert given.items() <= vars(chosen).items()
    assert chosen.num_relays * chosen.push_budget >= 60


@pytest.mark.parametrize(("leaves", "fraction"), [(100, 0.2), (100, 0.5), (50_000, 0.004)])
def test_balanced_automatic_budgets_train_the_fraction_asked_for(leaves, fraction):
    chosen = TGL(sampling="balanced", fraction_train=fraction).protocol_for(leaves)
    assert 1 <= len(set(draw_plan(chosen, leaves, 1, 0).push.indices)) / (leaves * fraction) <= 1.06
