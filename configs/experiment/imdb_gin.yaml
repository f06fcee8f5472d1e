# @package _global_
# On the folds of Errica et al. 2020, given as split.path.
defaults:
  - override /task: graph
  - override /dataset: imdb_binary
  - override /encoder: gin
  - override /head: sum
  - override /scheduler: cosine
  - override /augment: [degree]

split:
  path: ???
augment:
  degree:
    one_hot: true
    max_degree: 64
metric: accuracy
encoder:
  layers: 4
  hidden: 64
  norm: batch
  residual: false
  jk: cat
  dropout: 0.0
  input_dropout: 0.0
head:
  dropout: 0.5
optimizer:
  lr: 0.003
  weight_decay: 0.0
trainer:
  epochs: 60
  patience: null
  batch_size: 32
