_target_: gnnpipe.data.files.read_file
path: ???
label: null
directed: null
time: null
weight: null
features: null
ignore: []
