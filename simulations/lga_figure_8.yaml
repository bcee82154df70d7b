# Figure 8 of the LGA paper: the five methods on each graph, with IID MNIST.
# tgl run --preset simulations/lga_figure_8.yaml
task: mnist
task.model: lenet
task.lr: 0.001
task.lr_decay: 0.98
task.partition: iid
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
cases:  # 100 epochs, with an evaluation after each
  - {num_leaves: 5, task.batch_size: 64, num_rounds: 18800, eval_every: 188}
  - {num_leaves: 10, task.batch_size: 256, num_rounds: 2400, eval_every: 24}
