_target_: torch_geometric.datasets.WikiCS
fits: [node, link]
is_undirected: true
