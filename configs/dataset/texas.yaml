_target_: torch_geometric.datasets.WebKB
fits: [node, link]
name: texas
