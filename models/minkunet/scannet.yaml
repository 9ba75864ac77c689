# The ScanNet recipe of MinkUNet's authors.
# Use: shardline train minkunet --data SCANS --config models/minkunet/scannet.yaml

network: MinkUNet34C
classes: scannet
voxel_size: 0.02
features: color
center_colors: true
bn_momentum: 0.02

batch_size: 9
steps: 120000
optimizer: momentum
# Theirs is 0.1 with a dampening of 0.1, which scales every gradient after the first by 0.9.
lr: 0.09
weight_decay: 0.0001
lr_decay: polynomial
lr_power: 0.9
steps_per_save: 1000
