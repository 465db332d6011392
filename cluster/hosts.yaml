# Your own hosts, on a private network. See docs/cluster.md.
# Each needs sshd, rsync, a C++17 compiler, and the same Python, 3.11 to 3.14, with its headers and venv.
# Run `ray up cluster/hosts.yaml` from the root of the checkout.
cluster_name: tokbin-hosts

provider:
  type: local
  head_ip: 192.0.2.10  # it runs workers too
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/tokbin  # Ray copies it to the head, so make one for this alone

# Piece by piece, because Ray reads every byte under a mount to hash it, even what rsync leaves out: a mount of
# the whole checkout would read .venv, .git and benchmarks/.work. A folder ~/tokbin would hide the installed package.
file_mounts:
  ~/tokbin-src/tokbin: tokbin
  ~/tokbin-src/cluster/install.sh: cluster/install.sh
  ~/tokbin-src/CMakeLists.txt: CMakeLists.txt
  ~/tokbin-src/LICENSE: LICENSE
  ~/tokbin-src/README.md: README.md
  ~/tokbin-src/constraints.txt: constraints.txt
  ~/tokbin-src/pyproject.toml: pyproject.toml
  # Make it first: RAY_AUTH_MODE=token ray get-auth-token --generate. Older Rays do not send it unless it is named.
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [__pycache__, "*.so"]

setup_commands:
  - bash ~/tokbin-src/cluster/install.sh

# `ray stop` ends every Ray that this user runs on the host. The head keeps a connection open to each actor.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
