# The LGA paper's setting for CIFAR-10 with 10 agents: 30 jobs.
# tgl run --preset simulations/lga_cifar10_10.yaml
task: cifar10
task.model: vgg11
task.batch_size: 256
task.lr: 0.01
task.lr_decay: 0.98
num_leaves: 10
num_rounds: 2000  # 100 epochs; the paper's text gives no length
eval_every: 20  # an epoch
task.partition: [iid, classes]
protocol.graph: [complete, ring, bipartite]
protocol: [lga, cdsgd, cdmsgd, sgp, swarm_sgd]
