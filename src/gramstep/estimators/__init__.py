"""The interface of scikit-learn: parameters in, a Model out."""
