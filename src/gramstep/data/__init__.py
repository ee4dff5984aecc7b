"""From files and frames to numbers: `readers` parse bytes, and `encoding` turns columns and labels into numbers.

Between them, `dataset` is the entry point, `request` what it is asked, `table` the parsed columns, `roles` says which
is the target, the weight or a feature, `schema` is what a model keeps of that, and `cache` keeps the result on disk.
"""
