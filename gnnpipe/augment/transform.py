def as_augment(step):
    return step
