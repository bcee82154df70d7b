# A Ray cluster on machines that you reach by SSH. See docs/cluster.md.
#
# Fill in the addresses and the user. Then, from the repository's root:
#
#   mkdir -p ~/.ray && (umask 077; openssl rand -hex 32 > ~/.ray/auth_token)   # if you have none
#   ray up simulations/clusters/ray-cluster.yaml
#   ray exec simulations/clusters/ray-cluster.yaml \
#     'tgl run task=cifar10 engine=ray ray_address=auto out=runs/cifar10'
#   ray rsync-down simulations/clusters/ray-cluster.yaml runs/ runs/
#   ray down simulations/clusters/ray-cluster.yaml
cluster_name: tgl-flower

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519  # the head uses it to start the other nodes

file_mounts:
  ~/tgl-flower: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git, .venv, runs]

setup_commands:
  # Every node needs the same minor version of Python.
  - python3.14 -m venv ~/tgl-venv
  - ~/tgl-venv/bin/pip install ~/tgl-flower 'ray[default]'
  - grep -q tgl-venv ~/.bashrc || echo '. ~/tgl-venv/bin/activate; export RAY_AUTH_MODE=token' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --include-dashboard=false --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
