# GraphSAGE's defaults, under the keys of PGL's distribute_graphsage example. Any flag can be a key.
# Use: shardline train graphsage --data demo --config models/graphsage/config.yaml

graphsage_type: graphsage_mean
hidden_size: 128
num_class: null  # as many as the data has
samples: [25, 10]

optimizer: adam
lr: 0.01
num_epoch: 10
batch_size: 128
CPU_NUM: 1
num_sample_workers: 2

save_path: ./checkpoints
steps_per_save: 1000
warm_start_from_dir: null
log_per_step: 0
log_dir: null
