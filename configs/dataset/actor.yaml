_target_: torch_geometric.datasets.Actor
fits: [node, link]
