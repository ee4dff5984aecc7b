"""Formulas, from text to a matrix. Nothing in one is ever run as Python.

`parsing` turns the text into terms over `expressions`, which `values` evaluates on tables. `learning` finds the levels,
`knots` and `contrasts`, and gives the `formula` that a model stores. `encoding` applies that, with its `bases`.
"""
