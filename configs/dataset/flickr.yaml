_target_: torch_geometric.datasets.Flickr
fits: [node, link]
