_target_: gnnpipe.data.benchmarks.email_eu_core
fits: [node, link]
