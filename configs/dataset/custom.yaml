# dataset._target_=torch_geometric.datasets.WebKB +dataset.name=texas
_target_: ???
directed: null
label: null
time: null
node_time: null
edge_time: null
label_delay: null
weight: null
features: null
ignore: null
missing: null
