# Figure 11 of the TGL paper: TGL against Erdos-Renyi on AG News, at Table 2's budgets.
# The table has no column for Erdos-Renyi, so it gets EL-Local's degrees.
# tgl run --preset simulations/tgl_figure_11.yaml
task: ag_news
num_rounds: 500
eval_every: 100
train_all: true  # as the paper's consensus distance needs
cases:
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 1, protocol.gossip_budget: 1, protocol.pull_budget: 1}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 5, protocol.push_budget: 2, protocol.gossip_budget: 2, protocol.pull_budget: 2}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 10, protocol.gossip_budget: 5, protocol.pull_budget: 1}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 30, protocol.gossip_budget: 3, protocol.pull_budget: 2}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 30, protocol.gossip_budget: 3, protocol.pull_budget: 3}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 15, protocol.gossip_budget: 10, protocol.pull_budget: 2}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 40, protocol.gossip_budget: 3, protocol.pull_budget: 4}
  - {num_leaves: 100, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 20, protocol.gossip_budget: 10, protocol.pull_budget: 4}
  - {num_leaves: 100, protocol: erdos_renyi, protocol.degree: [1, 2, 4, 5, 7, 8, 10]}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 10, protocol.gossip_budget: 4, protocol.pull_budget: 1}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 10, protocol.gossip_budget: 3, protocol.pull_budget: 2}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 20, protocol.gossip_budget: 3, protocol.pull_budget: 3}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 40, protocol.gossip_budget: 4, protocol.pull_budget: 3}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 20, protocol.gossip_budget: 5, protocol.pull_budget: 5}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 20, protocol.gossip_budget: 5, protocol.pull_budget: 7}
  - {num_leaves: 200, protocol: tgl, protocol.num_relays: 40, protocol.push_budget: 25, protocol.gossip_budget: 5, protocol.pull_budget: 10}
  - {num_leaves: 200, protocol: erdos_renyi, protocol.degree: [2, 5, 8, 10, 14]}
