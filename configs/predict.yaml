run_dir: ???             # the run to predict with
output: predictions.csv  # ends in .csv or .parquet
fit: null                # one repeat or fold, from 0, in place of their average
at: null                 # for a database's entities: a date, now (the default), or training
threshold: null          # a probability such as 0.2, or a wanted precision:0.9 or recall:0.8
positive: null           # which of two classes the threshold is for; by default the one that the run printed
pairs: null              # a table of pairs to score, for an edge or link run
top_k: null              # this many best new links for each node
part: null               # val or test: top_k sees only the links that this part saw
embeddings: false        # the encoder's output in place of predictions
trust: false             # let the run name code from outside gnnpipe and PyG
quiet: false             # print nothing but errors
