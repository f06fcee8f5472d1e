_target_: torch_geometric.datasets.KarateClub
fits: [node, link]
