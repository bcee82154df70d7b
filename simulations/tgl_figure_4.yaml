# Figure 4 of the TGL paper: accuracy by round on CIFAR-10, at 700 edges and under FedAvg.
# tgl run --preset simulations/tgl_figure_4.yaml
task: cifar10
num_leaves: 100
num_rounds: 500
eval_every: 20
protocol: [tgl, fedavg, ell, erdos_renyi, exponential]
protocol.num_relays: 20
protocol.push_budget: 15
protocol.gossip_budget: 10
protocol.pull_budget: 2
protocol.degree: 7
