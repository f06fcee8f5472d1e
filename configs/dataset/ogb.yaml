_target_: gnnpipe.data.ogb.read_ogb
fits: [node, link, graph]
name: ???
directed: false
leaderboard: true
