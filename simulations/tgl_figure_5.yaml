# Figure 5 of the TGL paper: TGL against EL-Local on CIFAR-10, at Table 2's budgets.
# tgl run --preset simulations/tgl_figure_5.yaml
task: cifar10
num_leaves: 100
num_rounds: 500
eval_every: 100
train_all: true  # as the paper's consensus distance needs
cases:
  - {protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 1, protocol.gossip_budget: 1, protocol.pull_budget: 1}
  - {protocol: tgl, protocol.num_relays: 5, protocol.push_budget: 2, protocol.gossip_budget: 2, protocol.pull_budget: 2}
  - {protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 10, protocol.gossip_budget: 5, protocol.pull_budget: 1}
  - {protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 30, protocol.gossip_budget: 3, protocol.pull_budget: 2}
  - {protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 30, protocol.gossip_budget: 3, protocol.pull_budget: 3}
  - {protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 15, protocol.gossip_budget: 10, protocol.pull_budget: 2}
  - {protocol: tgl, protocol.num_relays: 10, protocol.push_budget: 40, protocol.gossip_budget: 3, protocol.pull_budget: 4}
  - {protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 20, protocol.gossip_budget: 10, protocol.pull_budget: 4}
  - {protocol: ell, protocol.degree: [1, 2, 4, 5, 7, 8, 10]}
