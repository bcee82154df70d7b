# Figure 12 of the TGL paper: accuracy as relays drop out. The paper's text gives no setup, so the
# task and the budgets are Figure 4's, and the rates are our choice.
# tgl run --preset simulations/tgl_figure_12.yaml
task: cifar10
num_leaves: 100
num_rounds: 500
eval_every: 100
protocol: tgl
protocol.num_relays: 20
protocol.push_budget: 15
protocol.gossip_budget: 10
protocol.pull_budget: 2
faults.retry: false  # as in the paper, a leaf whose relay is down asks no other
faults.relay_drop: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
