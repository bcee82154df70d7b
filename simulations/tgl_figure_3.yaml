# Figure 3 of the TGL paper: TGL against EL-Local and Base-(k+1) on FEMNIST, at Table 2's budgets.
# tgl run --preset simulations/tgl_figure_3.yaml
task: femnist
num_rounds: 500
eval_every: 100
train_all: true  # as the paper's consensus distance needs
cases:
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 1, protocol.gossip_budget: 1, protocol.pull_budget: 1}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 15, protocol.gossip_budget: 3, protocol.pull_budget: 1}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 20, protocol.gossip_budget: 4, protocol.pull_budget: 3}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 20, protocol.gossip_budget: 6, protocol.pull_budget: 5}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 20, protocol.gossip_budget: 6, protocol.pull_budget: 7}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 25, protocol.push_budget: 25, protocol.gossip_budget: 10, protocol.pull_budget: 7}
  - {num_leaves: 175, protocol: tgl, protocol.num_relays: 30, protocol.push_budget: 25, protocol.gossip_budget: 15, protocol.pull_budget: 8}
  - {num_leaves: 175, protocol: ell, protocol.degree: [1, 2, 5, 8, 10, 12, 15]}
  - {num_leaves: 175, protocol: base_graph, protocol.degree: [1, 2, 3, 4, 5, 6, 24]}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 30, protocol.gossip_budget: 5, protocol.pull_budget: 1}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 30, protocol.gossip_budget: 5, protocol.pull_budget: 3}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 30, protocol.push_budget: 36, protocol.gossip_budget: 10, protocol.pull_budget: 4}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 40, protocol.push_budget: 40, protocol.gossip_budget: 20, protocol.pull_budget: 5}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 45, protocol.gossip_budget: 25, protocol.pull_budget: 6}
  - {num_leaves: 350, protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 45, protocol.gossip_budget: 25, protocol.pull_budget: 10}
  - {num_leaves: 350, protocol: ell, protocol.degree: [2, 5, 8, 9, 12, 16, 20]}
  - {num_leaves: 350, protocol: base_graph, protocol.degree: [3, 4, 6, 9, 13, 24]}
