run_dir: ???
output: predictions.csv
fit: 0
pairs: null
top_k: null
embeddings: false
trust: false
quiet: false
