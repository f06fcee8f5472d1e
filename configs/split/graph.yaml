_target_: gnnpipe.splits.settings.WholeGraphs
