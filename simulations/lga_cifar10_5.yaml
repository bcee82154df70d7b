# The LGA paper's setting for CIFAR-10 with 5 agents: 30 jobs.
# tgl run --preset simulations/lga_cifar10_5.yaml
task: cifar10
task.model: vgg11
task.batch_size: 64
task.lr: 0.01
task.lr_decay: 0.98
num_leaves: 5
num_rounds: 15700  # 100 epochs; the paper's text gives no length
eval_every: 157  # an epoch
task.partition: [iid, classes]
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
