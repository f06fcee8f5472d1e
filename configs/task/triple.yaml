# @package _global_
# What task=link stands for with dataset=triples.
defaults:
  - override /dataset: triples
  - override /augment: [node_id]
  - override /encoder: mlp
  - override /head: complex
  - override /optimizer: adagrad
  - override /scheduler: cosine

task:
  _target_: gnnpipe.tasks.triple.TripleTask

# One linear layer over one-hot ids is a table of embeddings.
encoder:
  hidden: 200
  layers: 1
  dropout: 0.0
  input_dropout: 0.0
  norm: null
  residual: auto
  plain_last: true

objective:
  hits: [1, 3, 10]

trainer:
  epochs: 50
  patience: null
  batch_size: 1024
