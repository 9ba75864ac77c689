# The ActivityNet 1.3 recipe, in the sections and keys of PaddlePaddle's file. These are the defaults.
MODEL:
  anno_file: ./activitynet_1.3_annotations.json
  feat_path: ./fix_feat_100
  feat_dim: 400
  tscale: 100
  dscale: 100
  prop_boundary_ratio: 0.5
  num_sample: 32
  num_sample_perbin: 3
TRAIN:
  subset: train
  epoch: 9
  batch_size: 16  # over all trainers
  learning_rate: 0.001
  learning_rate_decay: 0.1
  lr_decay_iter: 4200
  l2_weight_decay: 1e-4
VALID:
  subset: validation
