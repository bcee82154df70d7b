# Figure 7 of the TGL paper: TGL against EL-Local on CIFAR-10, at Table 2's budgets.
# tgl run --preset simulations/tgl_figure_7.yaml
task: cifar10
num_leaves: 200
num_rounds: 500
eval_every: 100
train_all: true  # as the paper's consensus distance needs
cases:
  - {protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 10, protocol.gossip_budget: 4, protocol.pull_budget: 1}
  - {protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 10, protocol.gossip_budget: 3, protocol.pull_budget: 2}
  - {protocol: tgl, protocol.num_relays: 15, protocol.push_budget: 20, protocol.gossip_budget: 3, protocol.pull_budget: 3}
  - {protocol: tgl, protocol.num_relays: 20, protocol.push_budget: 40, protocol.gossip_budget: 4, protocol.pull_budget: 3}
  - {protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 20, protocol.gossip_budget: 5, protocol.pull_budget: 5}
  - {protocol: tgl, protocol.num_relays: 50, protocol.push_budget: 20, protocol.gossip_budget: 5, protocol.pull_budget: 7}
  - {protocol: tgl, protocol.num_relays: 40, protocol.push_budget: 25, protocol.gossip_budget: 5, protocol.pull_budget: 10}
  - {protocol: ell, protocol.degree: [2, 5, 8, 10, 14]}
