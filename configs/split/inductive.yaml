_target_: gnnpipe.splits.settings.Inductive
fits: [node, edge, link]
attach: false
