"""The regressors that have the names, parameters and attributes of `sklearn.linear_model`."""
