# A head that only drives, and spot workers that come and go with --workers. See docs/cluster.md.
# Deploy aws-stack.yaml first. Run `ray up cluster/aws.yaml` from the root of the checkout.
cluster_name: tokbin  # the stack lets the head manage instances of this name only
max_workers: 16  # nodes, of 32 CPUs each: the bound on cost
upscaling_speed: 16  # all at once, since a build lasts minutes
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-east-1  # the bucket's; also in setup_commands
  cache_stopped_nodes: false  # so that `ray down` leaves no disk to pay for
  security_group:
    GroupName: tokbin  # the stack's. One that Ray made would admit ssh from anywhere

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:  # on demand, since the driver runs here
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: m6a.xlarge
      IamInstanceProfile: {Name: tokbin-head}
      ImageId: &ubuntu resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk  # small, since nothing is staged on it
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 40, VolumeType: gp3, DeleteOnTermination: true}
  spot:
    resources: {CPU: 32}
    min_workers: 0
    node_config:
      InstanceType: c6a.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tokbin-worker}
      ImageId: *ubuntu
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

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

# Each list is given, since Ray's defaults install a nightly Ray and open the dashboard to all.
setup_commands:
  - cloud-init status --wait || true  # until then, apt's sources are still being written
  - sudo apt-get update -qq
  - sudo DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=600 g++ python3-dev python3-venv tmux
  - bash ~/tokbin-src/cluster/install.sh
  # All of a node's workers ask for the role's credentials at once, and by default boto3 asks only once.
  - echo 'export AWS_METADATA_SERVICE_NUM_ATTEMPTS=5 AWS_DEFAULT_REGION=us-east-1' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
