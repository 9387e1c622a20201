def fit_backbone(X, task, settings):
    raise NotImplementedError
