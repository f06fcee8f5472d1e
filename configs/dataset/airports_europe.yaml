_target_: gnnpipe.data.benchmarks.airports
fits: [node, link]
name: europe
