_target_: gnnpipe.data.benchmarks.tu
fits: [graph, link]
name: REDDIT-BINARY
attributes: false
