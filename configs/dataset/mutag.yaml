_target_: gnnpipe.data.benchmarks.tu
name: MUTAG
attributes: false
