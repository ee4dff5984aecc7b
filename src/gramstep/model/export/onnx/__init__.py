"""A model as an ONNX graph of standard operators, in float64.

`graph` builds nodes. `columns` makes the inputs, and a formula's numbers and levels of them. `margins` sums the terms,
and `predictions` applies the link. Every number in the graph is a matrix with a row for each row of data.
"""
