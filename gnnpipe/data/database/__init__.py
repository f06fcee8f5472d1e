"""`dataset=database`: several tables, whose rows are nodes and whose foreign keys are relations."""
