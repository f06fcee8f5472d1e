auto:
  _target_: gnnpipe.augment.advice.Advisor
  memory_gb: 4
