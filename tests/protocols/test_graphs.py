import networkx as nx
import numpy as np
import pytest

from tests.matrices import dense
from tgl_flower.errors import SettingError
from tgl_flower.protocols import Graph, GraphFamily, draw_plan, read_edge_list

# A triangle with a tail, and its Metropolis weights.
KITE = [(0, 1), (1, 2), (2, 0), (2, 3)]
KITE_WEIGHTS = np.array([[5, 4, 3, 0], [4, 5, 3, 0], [3, 3, 3, 3], [0, 0, 3, 9]]) / 12


def mixing(graph):
    return dense(draw_plan(graph, len(graph.nodes), 1, 0))


def weighted(kind, links):
    return kind([(first, second, {"weight": weight}) for first, second, weight in links])


@pytest.mark.parametrize(
    "graph",
    [
        nx.Graph(KITE[::-1]),
        nx.MultiGraph([*KITE, (0, 1), (3, 3)]),
        nx.relabel_nodes(nx.Graph(KITE), {0: "n1", 1: "n2", 2: "n10", 3: "n11"}),
        weighted(nx.Graph, [(*link, 40) for link in KITE]),
        nx.from_numpy_array(KITE_WEIGHTS),
    ],
)
def test_an_undirected_graph_gets_metropolis_weights(graph):
    assert np.allclose(mixing(Graph(graph)), KITE_WEIGHTS)


def test_a_heavier_link_counts_as_more_links():
    expected = [[5 / 6, 1 / 6, 0], [1 / 6, 1 / 3, 1 / 2], [0, 1 / 2, 1 / 2]]
    assert np.allclose(mixing(Graph(weighted(nx.Graph, [(0, 1, 10), (1, 2, 30)]))), expected)


def test_in_a_directed_graph_models_follow_the_arrows(tmp_path):
    expected = [[1 / 2, 0, 1 / 2], [1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3]]
    assert np.allclose(mixing(Graph(nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)]))), expected)
    assert np.allclose(mixing(read(tmp_path, "0 -> 1\n1->2\n2,0")), expected)


def test_a_random_family_repeats_with_its_seed():
    first, again, other = (GraphFamily(nx.random_labeled_tree, s).weights(30) for s in (1, 1, 2))
    assert (first != again).nnz == 0 < (first != other).nnz


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Graph(nx.Graph([(0, 1), (2, 3)])), "2 parts.*no path between 0 and 2"),
        (lambda: Graph(nx.DiGraph([(0, 1)])), "no round trip between 0 and 1"),
        (lambda: Graph(weighted(nx.Graph, [(0, 1, 0), (1, 2, 1)])), "no path between 0 and 1"),
        (lambda: Graph(weighted(nx.Graph, [(0, 1, -1)])), "from 0 to 1 the weight -1"),
        (lambda: Graph(weighted(nx.Graph, [(0, 1, 1), (0, 0, 1)])), "none at 1"),
        (lambda: Graph(nx.Graph()), "with nodes"),
        (lambda: Graph(nx.Graph(KITE)).weights(5), "4 nodes, from 0 to 3, but this run has 5"),
        (lambda: GraphFamily(nx.star_graph).weights(5), r"star_graph\(5\) has 6 nodes"),
        (lambda: GraphFamily(nx.grid_2d_graph).weights(5), r"grid_2d_graph\(5\) failed"),
        (lambda: GraphFamily(np.ones).weights(5), "must be a NetworkX graph"),
    ],
)
def test_a_graph_that_cannot_mix_is_refused(build, words):
    with pytest.raises(SettingError, match=words):
        build()


def read(folder, text):
    (folder / "links.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_edge_list(folder / "links.csv")


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 0\n2 3\n",
        "\ufeffSource;Target\r\n0;1\r\n;\r\n1;2\r\n2;0\r\n2;3\r\n",
        "Our 4 sites,,\n\nfrom,to,\n0,1,\n1,2,\n2,0,\n2,3,",
        "# a kite\n 1\t2\n2\t3  # the spine\n\n% more\n3\t1\n3\t4",
        "10,   11\n9 ,10\n11    9\n11;12\n12;11",
        '"0","1"\r"1","2"\r"2","0"\r"2","3"',
        "0.0,1.0\n1.0,2.0\n2.0,0.0\n2.0,3.0",
        "a,b\nBad Ems,Cork\nCork,New York\nNew York,Bad Ems\nNew York,Zürich",
        ",Target,Type,Source\n0,1,x,0\n1,2,x,1\n2,0,x,2\n3,3,x,2",
        "a b\nb c\nc a\nc d",
        "u;v;Weight\n0;1;0,5\n1;2;0,5\n2;0;0.5\n2;3;5e-1",
    ],
)
def test_an_edge_list_as_people_type_it_is_the_clean_one(text, tmp_path):
    assert np.allclose(mixing(read(tmp_path, text)), KITE_WEIGHTS)


@pytest.mark.parametrize("write", [nx.write_edgelist, nx.write_weighted_edgelist])
@pytest.mark.parametrize("graph", [nx.karate_club_graph(), nx.petersen_graph(), nx.path_graph(2)])
def test_a_file_that_networkx_wrote_is_the_same_graph(write, graph, tmp_path):
    write(graph, tmp_path / "links")
    assert np.allclose(mixing(read_edge_list(tmp_path / "links")), mixing(Graph(graph)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 1\n\n2\n1 2", r"line 3 \('2'\): this is not a link"),
        ("0,1\n1,2\n2,,3", "line 3.*not a link"),
        ("0 1 2 3\n1 0", "line 1.*not a link"),
        ("0 1\n1 2\n2 1O", "line 3.*whole numbers"),
        ("0 1\n1 2 0.5", "line 2.*only some links have a weight"),
        ("0 1 1\n1 2 far", "line 2.*the weight 'far'"),
        ("0 1 1\n1 2 -1", "line 2.*the weight '-1'"),
        ("0;1;2\n1;2;1,500", "line 2.*decimals or thousands"),
        ("0;1;0,5\n1;2;1.500", "line 2.*decimals or thousands"),
        ("from,to\n0,1\n#REF!,1\n1,2", "line 3.*spreadsheet's error"),
        ("from,to\n0,1\n1,2,5", "line 3.*more fields than the header"),
        ("from,to\n", "lists no links"),
        ("0 1 1\n1 0 2", "line 2.*another weight"),
        ("a,b,latency\n0,1,20\n1,2,90", "line 1.*third column is latency"),
        ("0 1\n2 3", "links.csv falls into 2 parts"),
        ("# nothing yet\n", "lists no links"),
        ("0 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_edge_list_is_refused_with_its_line(text, words, tmp_path):
    with pytest.raises(SettingError, match=words):
        read(tmp_path, text)
