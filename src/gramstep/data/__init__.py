"""From files and frames to numbers: `readers` parse bytes, and `encoding` turns columns and labels into numbers.
`formulas` makes terms of columns, and `terms` groups a model's coefficients by them.

Between them, `dataset` is the entry point, `request` what it is asked, `table` the parsed columns, `roles` says which
is the target, the weight or a feature, `schema` is what a model keeps of that, and `cache` keeps the result on disk.
"""
