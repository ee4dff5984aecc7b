"""What the formats that keep names share: any table's model as a formula, and the offsets beside it."""

from gramstep.data.formulas.expressions import Tree
from gramstep.data.formulas.formula import Block, Factor, Formula, FormulaTerm
from gramstep.data.schema import Schema
from gramstep.model.model import Model


def formula_of(model: Model) -> Formula | None:
    """Without one, each column is a term. A matrix has none."""
    schema = model.schema or Schema()
    if schema.formula or (model.width and not schema.columns):
        return schema.formula
    factors = (Factor(each.name, each.name, ("column", each.name), levels=each.levels) for each in schema.columns)
    terms = (
        FormulaTerm(each.name, (at,), (Block((at,), (each.reference,)),)) for at, each in enumerate(schema.columns)
    )
    return Formula("", tuple(factors), tuple(terms))


def fills_of(schema: Schema) -> dict[str, float | None]:
    """For each column that may lack a number, what replaces it. With None, the terms that compute with it are zero."""
    fills = {column.name: column.fill for column in schema.columns if column.fill is not None}
    return {**dict.fromkeys(schema.formula.missing if schema.formula else ()), **fills}


def offsets_of(schema: Schema) -> list[Tree]:
    """Those that are read from columns, but for the exposure."""
    return [
        *(schema.formula.offsets if schema.formula else ()),
        *([("column", schema.offset)] if schema.offset else ()),
    ]


def takes_offset(model: Model) -> bool:
    """Whether `predict` needs `offset=`."""
    return model.expects_offset and not (model.schema and (model.schema.exposure or model.schema.offset))
