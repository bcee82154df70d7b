# The LGA paper's setting for MNIST with 5 agents: 30 jobs.
# tgl run --preset simulations/lga_mnist_5.yaml
task: mnist
task.model: lenet
task.batch_size: 64
task.lr: 0.001
task.lr_decay: 0.98
num_leaves: 5
num_rounds: 18800  # 100 epochs; the paper's text gives no length
eval_every: 188  # an epoch
task.partition: [iid, classes]
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
