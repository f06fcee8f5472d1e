run_dir: ???             # the run to predict with
output: predictions.csv  # ends in .csv or .parquet
fit: 0                   # which repeat or fold
pairs: null              # a table of pairs to score, for an edge or link run
top_k: null              # this many best new links for each node
embeddings: false        # the encoder's output in place of predictions
trust: false             # let the run name code from outside gnnpipe and PyG
quiet: false             # print nothing but errors
