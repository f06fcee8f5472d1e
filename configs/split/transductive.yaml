_target_: gnnpipe.splits.settings.Transductive
fits: [node, edge, link, triple]
