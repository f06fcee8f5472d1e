_target_: gnnpipe.data.benchmarks.planetoid
fits: [node, link]
name: CiteSeer
