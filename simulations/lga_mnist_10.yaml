# The LGA paper's setting for MNIST with 10 agents: 30 jobs.
# tgl run --preset simulations/lga_mnist_10.yaml
task: mnist
task.model: lenet
task.batch_size: 256
task.lr: 0.001
task.lr_decay: 0.98
num_leaves: 10
num_rounds: 2400  # 100 epochs; the paper's text gives no length
eval_every: 24  # an epoch
task.partition: [iid, classes]
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
