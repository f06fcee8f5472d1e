"""Users' own tables: from files as people save them to a `Dataset`."""
