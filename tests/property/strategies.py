"""Awkward rows, and queries over them as IR. Small pools of values make matches and ties common."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

from resultql.compiler import ir
from resultql.compiler.semantics import functions
from resultql.compiler.semantics.calendar import Part, Unit
from resultql.compiler.semantics.scalars import meaning
from tests.rows import task

TAGS = ["status", "task_name", "worker", "queue", "tenant"]
TEXTS = ["task_id", "task_args", "task_kwargs", "result"]
DATES = ["date_done", "date_done", "date_created", "date_started", "eta"]

AWKWARD = [
    "",
    "a",
    "A",
    "ab",
    " a",
    "a-b",
    "a,b|c",
    "a*",
    "[a]?",
    "\\",
    "a:b",
    "{a}",
    "%2D",
    "a\0b",
]
WORDS = [
    *AWKWARD,
    "ß",
    "ſıs",
    "SIS",
    "É",
    "é",
    "日本",
    "\ud800",
    "😀",
    "abcab",
    "SUCCESS",
    "celery",
]
words = st.sampled_from(WORDS)
few_words = st.sampled_from(["a", "A", "a-b", "celery"]) | words
statuses = st.sampled_from(["SUCCESS", "SUCCESS", "FAILURE", "STARTED", "a"])
texts = st.lists(words, max_size=3).map("".join)
long_texts = texts | texts.map(lambda text: "x" * 4090 + text)

ZONES = [UTC, *map(ZoneInfo, ["America/New_York", "Asia/Kathmandu", "America/St_Johns"])]
# Around a new year, both changes of the clocks, and St John's change at a minute past midnight.
ANCHORS = [(2026, 1, 1, 0), (2026, 3, 8, 7), (2025, 11, 2, 6), (2009, 11, 1, 2)]
STEPS = [0, 0, 1, -1, 1_830_000_000, 2_400_000_000, -1_800_000_000, 86_400_000_000]


def dates_near(anchors):
    return st.builds(
        lambda anchor, micros: datetime(*anchor, tzinfo=UTC) + timedelta(microseconds=micros),
        st.sampled_from(anchors),
        st.sampled_from(STEPS),
    )


dates = dates_near(ANCHORS)
ids = st.lists(words, min_size=1, max_size=2).map("".join) | st.sampled_from("abcdef")

VALUES = {
    "status": statuses,
    **dict.fromkeys(["task_name", "worker", "queue", "tenant"], st.none() | few_words),
    **dict.fromkeys(["task_args", "task_kwargs"], st.none() | long_texts),
    "result": st.none() | texts,
    **dict.fromkeys(["date_done", "date_created"], dates),
    **dict.fromkeys(["date_started", "eta"], st.none() | dates),
    "retries": st.none() | st.integers(-1, 3),
}
rows = st.builds(task, ids, **VALUES)
tables = st.lists(rows, min_size=4, max_size=25, unique_by=lambda row: row["task_id"])


class Queries:
    """Strategies for one schema, and for literals that are mostly found in `stored` rows."""

    def __init__(self, schema, stored):
        self.scan, self.stored = ir.Scan(schema), stored

    def columns(self, *names):
        return st.sampled_from(names).map(self.scan.column)

    def values(self, expr, others):
        found = [value for row in self.stored if (value := meaning(expr)(row)) is not None]
        return (
            st.one_of(st.sampled_from(found), st.sampled_from(found), others) if found else others
        )

    def calendars(self):
        local = st.builds(ir.Local, self.columns(*DATES), st.sampled_from(ZONES))
        return st.builds(ir.Trunc, st.sampled_from(Unit), local) | st.builds(
            ir.Extract, st.sampled_from(Part), local
        )

    def comparisons(self, expr, others):
        value = self.values(expr, others)
        op = st.just(ir.Op.EQ) | st.sampled_from(ir.Op)
        return st.one_of(
            st.builds(ir.Compare, op, st.just(expr), value.map(ir.Literal)),
            st.builds(ir.Compare, op, value.map(ir.Literal), st.just(expr)),
            st.builds(ir.In, st.just(expr), st.frozensets(value | st.none(), max_size=4)),
            st.just(ir.IsNull(expr)),
        )

    def matches(self, *names):
        plain = st.sampled_from([how for how in ir.Pattern if how is not ir.Pattern.REGEX])
        column, regexes = self.columns(*names), st.sampled_from(["^a", "b$", "s.", ""])
        return st.builds(ir.Match, plain, column, texts.map(ir.Literal), st.booleans()) | st.builds(
            ir.Match, st.just(ir.Pattern.REGEX), column, regexes.map(ir.Literal), st.booleans()
        )

    def predicates(self):
        def over(exprs, others):
            return exprs.flatmap(lambda expr: self.comparisons(expr, others))

        tags, days = over(self.columns(*TAGS), words), over(self.columns(*DATES), dates)
        leaves = st.one_of(
            tags,
            days,
            over(self.columns("date_done"), dates),
            over(self.columns(*TEXTS), words),
            over(self.columns("retries"), st.integers(0, 2)),
            over(self.columns("duration"), st.just(timedelta(0))),
            over(self.calendars(), st.none()),
            self.matches(*TAGS),
            self.matches(*TEXTS),
            st.builds(ir.Compare, st.sampled_from(ir.Op), *[self.columns(*DATES)] * 2),
            st.sampled_from([ir.TRUE, ir.FALSE, ir.UNKNOWN]),
        )

        def compounds(parts):
            several = st.lists(parts, min_size=2, max_size=3).map(tuple)
            return several.map(ir.And) | several.map(ir.Or) | parts.map(ir.Not)

        return st.recursive(tags | days | leaves, compounds, max_leaves=5)

    def lookalikes(self):
        """Conjunctions that some row meets, which those above seldom are."""

        def like(row, tags, others, more):
            column, ids = self.scan.column, [each["task_id"] for each in others]
            parts = [ir.In(column(tag), frozenset({row.get(tag)})) for tag in tags]
            if ids:
                parts.append(ir.In(column("task_id"), frozenset({row["task_id"], "absent", *ids})))
            return ir.And((*parts, more))

        row = st.sampled_from(self.stored) if self.stored else rows
        tags = st.lists(st.sampled_from(TAGS), max_size=3, unique=True)
        others = st.just([]) | st.lists(row, max_size=8)
        return st.builds(like, row, tags, others, st.just(ir.TRUE) | self.predicates())

    def filters(self):
        tests = st.just(ir.TRUE) | self.predicates() | self.lookalikes()
        return tests.map(lambda test: ir.Filter(self.scan, test))

    def orders(self):
        """Total ones, so that there is only one right answer."""
        column = self.scan.column
        anything = self.columns(*TAGS, *DATES, "retries", "duration", "task_args")
        key = st.builds(ir.SortKey, anything, st.booleans(), st.none() | st.booleans())
        by_id = st.builds(ir.SortKey, st.just(column("task_id")), st.booleans())
        dated = st.booleans().map(
            lambda down: [ir.SortKey(column(name), down) for name in ("date_done", "task_id")]
        )
        endings = dated | by_id.map(lambda last: [last])
        return st.builds(lambda a, b: (*a, *b), st.lists(key, max_size=2), endings)

    def selections(self):
        ordered = st.builds(ir.Sort, self.filters(), self.orders())
        sliced = st.builds(ir.Limit, ordered, st.none() | st.integers(0, 6), st.integers(0, 9))
        named = tuple((name, self.scan.column(name)) for name in ("task_id", "worker", "duration"))
        return (self.filters() | ordered | sliced).map(lambda rows: ir.Project(rows, named))

    def measures(self):
        where = st.just(ir.TRUE) | st.just(ir.TRUE) | self.predicates()
        anything = self.columns(*TAGS, *DATES, "task_id", "retries", "duration")
        ordering = st.sampled_from([ir.Fold.COUNT, ir.Fold.MIN, ir.Fold.MAX])
        adding = st.sampled_from([ir.Fold.SUM, ir.Fold.AVG, ir.Fold.PERCENTILE])
        return st.one_of(
            st.builds(lambda x: ir.Measure(ir.Fold.COUNT, where=x), where),
            st.builds(ir.Measure, ordering, anything, st.booleans(), where),
            st.builds(ir.Measure, ordering, self.columns("date_done")),
            st.builds(
                ir.Measure,
                adding,
                self.columns("retries", "duration"),
                st.booleans(),
                where,
                st.sampled_from([0, 0.5, 0.95, 1]),
            ),
        )

    def summaries(self):
        def named(prefix):
            return lambda items: tuple((f"{prefix}{at}", item) for at, item in enumerate(items))

        key = self.columns(*TAGS) | self.calendars() | self.columns("retries", "result")
        keys = st.lists(key, max_size=2).map(named("key"))
        counting = st.just([ir.Measure(ir.Fold.COUNT)])
        measures = (counting | st.lists(self.measures(), min_size=1, max_size=3)).map(named("m"))
        distinct = st.builds(ir.Project, self.filters(), keys.filter(bool)).map(ir.Distinct)
        return st.builds(ir.Aggregate, self.filters(), keys, measures) | distinct

    def admin_queries(self):
        """The shapes that the admin sends most, which have plans of their own."""
        column = self.scan.column
        on_tag = self.columns(*TAGS).flatmap(lambda tag: self.comparisons(tag, words))
        on_date = self.comparisons(column("date_done"), dates)
        both = st.tuples(on_tag, on_date).map(ir.And)
        rows = (st.just(ir.TRUE) | on_tag | both).map(lambda x: ir.Filter(self.scan, x))
        newest = tuple(ir.SortKey(column(name), True) for name in ("date_done", "task_id"))
        by_tag = st.builds(ir.SortKey, self.columns(*TAGS), st.booleans(), st.booleans())
        ordered = st.builds(ir.Sort, rows, by_tag.map(lambda key: (key, *newest)))
        ends = tuple(
            (x.name, ir.Measure(x, column("date_done"))) for x in (ir.Fold.MIN, ir.Fold.MAX)
        )
        facets = st.lists(st.just(ir.TRUE) | on_tag | on_date, min_size=1, max_size=3).map(
            lambda tests: tuple(
                (str(n), ir.Measure(ir.Fold.COUNT, where=x)) for n, x in enumerate(tests)
            )
        )
        pages = st.builds(ir.Limit, ordered, st.integers(1, 6), st.integers(0, 9))
        return st.one_of(
            pages.map(lambda page: ir.Project(page, (("task_id", column("task_id")),))),
            st.builds(ir.Aggregate, rows, st.just(()), st.just(ends) | facets),
        )

    def computed(self):
        """Expressions of several columns, in which case, rounding, division and nulls matter."""

        def call(function, *arguments):
            return st.builds(ir.Call, st.just(function), st.tuples(*arguments))

        text, length = self.columns(*TAGS, "result", "task_kwargs"), self.columns("duration")
        seconds, divisor = call(functions.TOTAL_SECONDS, length), st.sampled_from([2, -3, 7])
        return st.one_of(
            call(functions.UPPER, text),
            call(functions.LOWER, text),
            call(functions.LENGTH, text),
            call(functions.CONCAT, text, text),
            call(functions.DIVIDE, self.columns("retries") | length, divisor.map(ir.Literal)),
            call(functions.ROUND, seconds, st.integers(0, 3).map(ir.Literal)),
        )

    def dated_pages(self):
        """Rows may tie on the one key, but they show nothing else."""

        def page(rows, key, count, offset):
            limited = ir.Limit(ir.Sort(rows, (key,)), count, offset)
            return ir.Project(limited, (("date", key.expr),))

        key = st.builds(ir.SortKey, self.columns(*DATES), st.booleans(), st.booleans())
        return st.builds(page, self.filters(), key, st.integers(0, 6), st.integers(0, 9))

    def firsts(self):
        """The first row of each group, as with DISTINCT ON."""

        def first(rows, key, order, shown):
            chosen = ir.Distinct(ir.Sort(rows, (ir.SortKey(key), *order)), (key,))
            return ir.Project(chosen, (("id", self.scan.column("task_id")), ("shown", shown)))

        key = self.columns(*TAGS) | self.computed()
        return st.builds(first, self.filters(), key, self.orders(), self.computed())

    def rankings(self):
        """The largest groups among those with more than some rows."""

        def ranking(rows, key, least, count):
            groups = ir.Aggregate(rows, (("key", key),), (("n", ir.Measure(ir.Fold.COUNT)),))
            key, size = groups.output.values()
            large = ir.Filter(groups, ir.Compare(ir.Op.GE, size, ir.Literal(least)))
            return ir.Limit(ir.Sort(large, (ir.SortKey(size, True), ir.SortKey(key))), count)

        key = self.columns(*TAGS) | self.computed()
        return st.builds(ranking, self.filters(), key, st.integers(1, 2), st.integers(1, 4))

    def combinations(self):
        def combined(op, filters, names, count):
            shown = tuple((name, self.scan.column(name)) for name in names)
            rows = ir.Combine(op, tuple(ir.Project(each, shown) for each in filters))
            keys = tuple(map(ir.SortKey, rows.output.values()))
            if count == 0:
                return ir.Aggregate(rows, (), (("n", ir.Measure(ir.Fold.COUNT)),))
            return rows if count is None else ir.Limit(ir.Sort(rows, keys), count, 1)

        filters = st.lists(self.filters(), min_size=2, max_size=3)
        names = st.sampled_from([("worker",), ("status", "task_id"), ("date_done", "queue")])
        count = st.none() | st.integers(0, 5)
        return st.builds(combined, st.sampled_from(ir.SetOp), filters, names, count)

    def queries(self):
        others = self.dated_pages() | self.firsts() | self.rankings() | self.combinations()
        return st.sampled_from(
            [self.selections(), self.summaries(), self.admin_queries(), others]
        ).flatmap(lambda chosen: chosen)
