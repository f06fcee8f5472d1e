defaults:
  - _self_
  - dataset: synthetic
  - split: transductive
  - augment: [auto]
  - encoder: gcn
  - head: linear
  - objective: auto
  - optimizer: adam
  - scheduler: none
  - task: node
  - experiment: null

split:
  by: auto
  ratios: [0.8, 0.1, 0.1]
  seed: 0
  folds: 10
  column: null
  path: null
  history: rolling
  latest: [12, 6, 2]

augment: {}

# A value of auto is chosen from the training data, and the run prints why.
encoder:
  hidden: 64
  layers: auto
  out: null
  dropout: auto
  input_dropout: auto
  activation: relu
  norm: auto
  residual: false
  jk: null
  plain_last: false

objective:
  loss: auto
  balance: false
  hits: [20, 50, 100]

trainer:
  epochs: 300
  steps: null
  patience: 100
  select: metric
  clip: null
  batch_size: null
  precision: fp32

seed: 0
runs: 1
fold: null
metric: auto
baseline: true
# Blend the GNN with boosted trees. auto does, unless an argument sets the model or its training.
trees: auto
resume: false
trust: false
checkpoint_seconds: 5
tensorboard: false
device: auto
deterministic: false
gpu_kernels: auto
cuda_graphs: false
quiet: false
run_dir: null
data_dir: null
cache_dir: null
cache_gb: 4
map_gb: 1
