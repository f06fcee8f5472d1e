_target_: gnnpipe.data.benchmarks.tu
fits: [graph, link]
name: COLLAB
attributes: false
