def fit_series(X, task, settings):
    raise NotImplementedError
