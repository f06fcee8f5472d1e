_target_: gnnpipe.data.benchmarks.tu
fits: [graph, node, link]
name: DD
attributes: false
