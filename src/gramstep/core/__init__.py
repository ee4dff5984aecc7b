"""What every layer shares: protocols, precisions, results, errors, files and the host's resources."""
