# Figure 6 of the LGA paper: the five methods on the ring.
# tgl run --preset simulations/lga_figure_6.yaml
task: cifar10
task.model: vgg11
task.lr: 0.01
task.lr_decay: 0.98
task.partition: [iid, classes]
protocol.graph: ring
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
cases:  # 100 epochs, with an evaluation after each
  - {num_leaves: 5, task.batch_size: 64, num_rounds: 15700, eval_every: 157}
