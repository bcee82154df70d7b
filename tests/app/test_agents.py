"""LGA and its baselines in the built-in app, against their plain forms in PyTorch."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests import naive, naive_agents
from tests.app.test_rounds import rounds
from tests.matrices import consensus_distance, flat_record
from tgl_flower.app.preparing import prepare
from tgl_flower.app.workload import Workload, workload_here
from tgl_flower.errors import RunError, SettingError
from tgl_flower.experiment.jobs import jobs_from_overrides
from tgl_flower.protocols import Graph
from tgl_flower.randomness import Purpose, stream
from tgl_flower.training.gradients import Pass, gradients, minibatch
from tgl_flower.updates.swarm_sgd import SwarmSGD

NORMALISED = "task.model=tests.app.test_rounds.normalised"
GRAPHS = {
    "ring": nx.cycle_graph(5),
    "complete": nx.complete_graph(5),
    "bipartite": nx.complete_bipartite_graph(2, 3),
    "networkx.path_graph": nx.path_graph(5),
    "tests.app.test_agents.unbalanced": nx.DiGraph([*nx.cycle_graph(5, nx.DiGraph).edges, (2, 0)]),
}


def unbalanced(num_leaves):
    return GRAPHS["tests.app.test_agents.unbalanced"]


def settings_of(line):
    usual = "num_leaves=5 num_rounds=5 task.partition=classes"
    return prepare(jobs_from_overrides(f"{usual} {line}".split(), sweep=False)[0].settings())


def plain_passes(workload):
    sgd, task = workload.sgd, workload.sgd.training

    class Epochs:
        examples, training, crops = sgd.examples, task, sgd.crops

        def batches(self, leaf, number):
            return [minibatch(sgd, leaf, number)]

    def passes(x, leaf, number):
        module = naive.loaded(workload.state.model, x.astype(np.float32)).train()
        [(inputs, labels)] = naive.batches(Epochs(), leaf, number)
        naive.usual_loss(module(inputs), labels).backward()
        if task.clip_norm:
            nn.utils.clip_grad_norm_(module.parameters(), task.clip_norm)
        parts = [(p.grad + task.weight_decay * p.detach()).flatten() for p in module.parameters()]
        gradient = torch.cat(parts).double().numpy()
        return np.pad(gradient, (0, len(x) - len(gradient))), naive.flat(module).astype(float)

    return passes


def plain_rounds(settings):
    """The models after each round, and the edges in the first two rounds together."""
    workload, task, name = workload_here(settings), settings.task, settings.protocol.name
    graph, passes = GRAPHS[settings.protocol.graph], plain_passes(workload)
    x = np.tile(naive.flat(workload.state.model), (5, 1)).astype(float)
    epoch = np.ceil(len(workload.data.train) / (5 * task.batch_size * task.local_steps))

    def lr_in(k):
        left = 1 - (k - 1) / settings.num_rounds if task.schedule == "linear" else 1
        return task.lr * left * task.lr_decay ** ((k - 1) // epoch)

    def links_in(k):
        rng = stream(settings.seed, Purpose.INTERACTIONS, k)
        return SwarmSGD().interactions(Graph(graph).weights(5), k, rng)

    links = graph.to_directed().size()
    if name == "swarm_sgd":
        return naive_agents.swarm(x, passes, links_in, lr_in, task.momentum, task.local_steps), 10
    if name == "sgp":
        each = naive_agents.push_sum(x, passes, lambda j, _: graph[j], lr_in, task.momentum)
        return each, 2 * links
    weights, margin = naive_agents.metropolis(graph), getattr(settings.protocol, "margin", None)
    each = naive_agents.consensus(x, passes, weights, lr_in, task.momentum, margin)
    return each, (4 if name == "lga" else 2) * links


def assert_same_rounds(settings, nodes):
    (plain, edges), ours = plain_rounds(settings), rounds(settings, nodes)
    workload = workload_here(settings)
    for done, models in zip(ours, plain, strict=False):
        assert np.allclose(flat_record(done.mean_model), models.mean(axis=0), atol=1e-5)
        distance = consensus_distance(models[:, : workload.state.num_parameters])
        assert done.mixing.cd_after == pytest.approx(distance, rel=1e-3, abs=1e-12)
        assert done.mixing.counts["dropped_gradients"] == 0
    assert sum(done.cost.bytes_sent for done in ours[:2]) == edges * 4 * models.shape[1]
    test = workload.data.test
    losses = [naive.scores(workload.state.model, x.astype("f"), test)[0] for x in models]
    assert done.evaluation.leaves["test_loss"] == pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize(
    ("line", "nodes"),
    [
        ("protocol=lga", 1),
        ("protocol=lga protocol.graph=complete protocol.margin=0.5", 2),
        ("protocol=lga protocol.graph=bipartite task.clip_norm=0.5 task.weight_decay=0.1", 7),
        (f"protocol=lga protocol.graph=networkx.path_graph {NORMALISED}", 2),
        ("protocol=lga task.batch_size=150 task.lr_decay=0.5 task.schedule=linear", 2),
        ("protocol=cdsgd protocol.graph=bipartite", 2),
        (f"protocol=cdmsgd {NORMALISED}", 1),
        ("protocol=sgp protocol.graph=bipartite", 1),
        ("protocol=sgp protocol.graph=tests.app.test_agents.unbalanced task.momentum=0.5", 3),
        ("protocol=swarm_sgd", 1),
        ("protocol=swarm_sgd protocol.graph=bipartite task.local_steps=2 task.momentum=0.5", 3),
    ],
)
def test_each_algorithm_equals_its_plain_form(line, nodes):
    assert_same_rounds(settings_of(line), nodes)


ON_TENSORS = [
    f"protocol=lga protocol.graph=complete protocol.margin=0.5 {NORMALISED}",
    "protocol=sgp protocol.graph=tests.app.test_agents.unbalanced task.momentum=0.5",
    "protocol=swarm_sgd task.local_steps=2 task.momentum=0.5",
]


@pytest.mark.usefixtures("tensors_as_on_a_gpu")
@pytest.mark.parametrize("line", ON_TENSORS)
def test_gradients_may_stay_tensors_as_on_a_gpu(line):
    assert_same_rounds(settings_of(line), 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("line", ON_TENSORS)
def test_each_kind_of_step_equals_its_plain_form_on_a_gpu(line):
    assert_same_rounds(settings_of(f"{line} device=cuda"), 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gradient_stays_on_the_gpu_only_if_its_model_came_from_there():
    sgd = Workload.build(Workload.describe(settings_of("protocol=lga device=cuda"))).sgd
    model = sgd.path.state.vector()
    for start in (model, torch.from_numpy(model).cuda()):
        [done] = gradients(sgd, [Pass(start, 0, 1, own=True)])
        assert type(done.gradient) is type(start)


def test_lenets_that_share_an_augmented_minibatch_equal_the_plain_form(image_folder, monkeypatch):
    line = f"task.data={image_folder} task.model=lenet task.augment=true task.partition=iid"
    settings = settings_of(f"protocol=lga task.batch_size=8 num_rounds=3 {line}")
    monkeypatch.setattr(workload_here(settings).sgd.path, "floats", 300_000)
    assert_same_rounds(settings, 2)


def test_all_start_from_the_same_models_and_minibatches():
    lines = (f"protocol={name} task.lr=0.1 num_rounds=1" for name in ("cdsgd", "cdmsgd", "sgp"))
    workload = workload_here(settings_of("protocol=cdsgd"))
    passes, start = plain_passes(workload), naive.flat(workload.state.model)
    stepped = [start - 0.1 * passes(start, leaf, 1)[0] for leaf in range(5)]
    [lga] = rounds(settings_of("protocol=lga num_rounds=1"))
    for [done] in (rounds(settings_of(line)) for line in lines):
        assert done.mixing.cd_before == pytest.approx(consensus_distance(stepped), rel=1e-4)
        assert done.train_loss == pytest.approx(lga.train_loss, rel=1e-6)


def test_a_cross_gradient_pass_leaves_batchnorms_statistics_alone():
    workload = workload_here(settings_of(f"protocol=lga {NORMALISED}"))
    start, size = workload.state.vector(), workload.state.num_parameters
    passes = [Pass(start, leaf, 1, own=leaf == 1) for leaf in range(3)]
    first, own, last = gradients(workload.sgd, passes)
    assert (start == naive.flat(workload.state.model)).all()
    assert first.model is last.model is None
    assert not any(each.gradient[size:].any() for each in (first, own, last))
    assert np.allclose(own.model, plain_passes(workload)(start, 1, 1)[1], atol=1e-6)
    assert not np.allclose(own.model[size:], start[size:])


@pytest.fixture(scope="module")
def sgd():
    return workload_here(settings_of("protocol=lga")).sgd


@given(size=st.integers(20, 60), batch=st.integers(1, 130))
def test_each_epoch_is_a_fresh_shuffle_of_the_whole_shard(sgd, size, batch):
    shard = 3 * np.arange(size)
    sgd = replace(sgd, shards=[shard, shard], training=replace(sgd.training, batch_size=batch))
    first, second = (
        np.stack([minibatch(sgd, leaf, k) for k in range(1, 3 * size // batch + 2)]).ravel()
        for leaf in (0, 1)
    )
    epochs = [*first[: 3 * size].reshape(3, size), second[:size]]
    assert all(sorted(epoch) == list(shard) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 4


def test_the_relays_drop_and_count_cross_gradients_that_are_not_finite(monkeypatch):
    def spoiled(sgd, passes):
        for each, done in zip(passes, gradients(sgd, passes), strict=True):
            if not each.own:
                done.gradient[each.leaf] = np.nan if each.leaf else np.inf
            yield done

    monkeypatch.setattr("tgl_flower.app.client.gradients", spoiled)
    lga, cdmsgd = (rounds(settings_of(f"protocol={name}"))[-1] for name in ("lga", "cdmsgd"))
    assert lga.mixing.counts["dropped_gradients"] == 10
    assert np.allclose(*(flat_record(run.mean_model) for run in (lga, cdmsgd)), atol=1e-6)


@pytest.mark.parametrize("name", ["lga", "swarm_sgd"])
def test_a_run_that_diverges_says_so(name):
    with pytest.raises(RunError, match="diverged"):
        rounds(settings_of(f"protocol={name} task.lr=1e30"))


def test_accuracy_on_digits_with_a_class_for_each_of_ten_agents():
    def accuracy(name):
        line = f"protocol={name} num_leaves=10 num_rounds=500 eval_every=500"
        return rounds(settings_of(line))[-1].evaluation.leaves["accuracy"].mean()

    # An independent implementation, with a narrower model and other shards, gives 0.84 and 0.69.
    assert accuracy("lga") == pytest.approx(0.84, abs=0.04)
    assert accuracy("cdmsgd") == pytest.approx(0.69, abs=0.07)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("protocol=lga num_leaves=11", "num_leaves=11 is too many for the 10 classes"),
        ("protocol=lga protocol.graph=networkx.empty_graph", "falls into 5 parts"),
        ("protocol=cdmsgd protocol.graph=exponential", "needs an undirected graph"),
        ("protocol=lga protocol.graph=rings", "names no graph. Give exponential, one_peer, ring"),
        ("protocol=lga protocol.side=2", "only with graph=bipartite"),
        ("protocol=swarm_sgd num_leaves=1", "needs a link"),
        ("protocol=lga task.local_steps=3", "local_steps=3 does not apply"),
        ("protocol=sgp task.optimiser=adamw", "optimiser=adamw does not apply"),
        ("protocol=cdsgd task.momentum=0.9", "use protocol=cdmsgd"),
        ("protocol=swarm_sgd train_all=true", "train_all=true does not apply"),
        ("protocol=lga protocol.weighted_by_key=num-examples", "the graph alone weighs"),
        ("protocol=sgp protocol.margin=0.5", "not a setting of protocol=sgp"),
    ],
)
def test_what_cannot_be_honoured_is_refused(line, words):
    with pytest.raises(SettingError, match=words):
        settings_of(line)
