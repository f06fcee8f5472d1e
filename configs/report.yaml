run_dir: ???  # a run or a sweep
output: null  # ends in .html; by default report.html in run_dir
trust: false  # let the run name code from outside gnnpipe and PyG
