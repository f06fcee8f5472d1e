_target_: torch_geometric.datasets.Coauthor
fits: [node, link]
name: CS
