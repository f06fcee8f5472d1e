# @package _global_
defaults:
  - override /head: auto

task:
  _target_: gnnpipe.tasks.link.LinkTask
  target: null
  supervision: fresh
  share: 0.3
  negatives: uniform
  negatives_per_link: 1
  eval_negatives: uniform
  eval_negatives_per_link: 1
  match_unlinked: true
  test_sees_val: auto
  seed: ${split.seed}

split:
  ratios: [0.85, 0.05, 0.1]

encoder:
  hidden: auto
  dropout: 0.2
  plain_last: true
