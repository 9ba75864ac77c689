# launcher/submit.sh examples/job.yaml [--backend slurm | --backend k8s --image IMAGE |
#                                       --backend ssh --hosts FILE]
name: graphsage demo
command: [shardline, train, graphsage, --data, demo, --json]
servers: 2
server_cpus: 1
server_memory: 1G
trainers: 2
trainer_cpus: 1
trainer_memory: 1G
env:
  SHARDLINE_HEARTBEAT_TIMEOUT: 60
output: checkpoints
max_restarts: 2
tls: true
