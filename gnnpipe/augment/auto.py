from gnnpipe.config import option


def explicit_steps(section, views, fold, layers):
    if "auto" not in section:
        return section
    return {} if views["train"][0].graph.x.shape[1] else option("augment", "constant")
