# Figure 2 of the TGL paper: a round with 9 leaves, 4 relays and 25 edges. Its report draws it.
# tgl run --preset simulations/tgl_figure_2.yaml
num_leaves: 9
num_rounds: 1
protocol: tgl
protocol.num_relays: 4
protocol.push_budget: 3  # the caption leaves open how push and gossip share their 16 edges
protocol.gossip_budget: 1
protocol.pull_budget: 1
