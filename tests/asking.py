"""Short ways to put a query to a store."""

from resultql.compiler import engine, ir
from resultql.storage.schema import TASKS

SCAN = ir.Scan(TASKS)


def compare(name, op, value):
    return ir.Compare(ir.Op(op), SCAN.column(name), ir.Literal(value))


def contains(name, text, ignore_case=True):
    return ir.Match(ir.Pattern.CONTAINS, SCAN.column(name), ir.Literal(text), ignore_case)


def counting(where=ir.TRUE, *by):
    keys = tuple((name, SCAN.column(name)) for name in by)
    return ir.Aggregate(ir.Filter(SCAN, where), keys, (("rows", ir.Measure(ir.Fold.COUNT)),))


def listing(where=ir.TRUE, order=("-date_done", "-task_id"), limit=None, offset=0):
    keys = tuple(ir.SortKey(SCAN.column(name.lstrip("-")), name[0] == "-") for name in order)
    rows = ir.Sort(ir.Filter(SCAN, where), keys)
    page = ir.Limit(rows, limit, offset) if limit or offset else rows
    return ir.Project(page, (("task_id", SCAN.column("task_id")),))


def count(store, where=ir.TRUE):
    return engine.execute(store, counting(where))[0]["rows"]


def ids(store, *arguments, **options):
    return [row["task_id"] for row in engine.execute(store, listing(*arguments, **options))]
