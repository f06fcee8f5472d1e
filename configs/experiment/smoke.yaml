# @package _global_
# Any config in seconds. After another recipe: 'experiment=[cora_gat,smoke]'.
trainer:
  epochs: 2
  steps: 2
runs: 1
fold: 0
