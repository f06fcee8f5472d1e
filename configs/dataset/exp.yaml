_target_: gnnpipe.data.benchmarks.tu
fits: [graph, link]
name: EXP
attributes: false
