# Figure 1 of the LGA paper: LGA on each graph.
# The caption gives no number of agents; 5 is our reading.
# tgl run --preset simulations/lga_figure_1.yaml
task: cifar10
task.model: vgg11
task.lr: 0.01
task.lr_decay: 0.98
task.partition: [iid, classes]
protocol.graph: [complete, ring, bipartite]
protocol: lga
cases:  # 100 epochs, with an evaluation after each
  - {num_leaves: 5, task.batch_size: 64, num_rounds: 15700, eval_every: 157}
