_target_: gnnpipe.data.benchmarks.molecule_net
fits: [graph]
name: tox21
