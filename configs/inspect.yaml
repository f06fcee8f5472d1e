output: null             # for dataset=database: the YAML file to write its schema to
