# Figure 5 of the LGA paper: the five methods on each graph, with IID data.
# tgl run --preset simulations/lga_figure_5.yaml
task: cifar10
task.model: vgg11
task.lr: 0.01
task.lr_decay: 0.98
task.partition: iid
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
cases:  # 100 epochs, with an evaluation after each
  - {num_leaves: 5, task.batch_size: 64, num_rounds: 15700, eval_every: 157}
  - {num_leaves: 10, task.batch_size: 256, num_rounds: 2000, eval_every: 20}
