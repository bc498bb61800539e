"""Random rows, and random well-typed Django expressions over them."""

import operator
from datetime import UTC, datetime, timedelta

from django.db.models import (
    Avg,
    Case,
    Count,
    DateTimeField,
    DurationField,
    ExpressionWrapper,
    F,
    IntegerField,
    Max,
    Min,
    Q,
    Sum,
    TextField,
    Value,
    When,
)
from django.db.models import functions as fn
from hypothesis import strategies as st

from resultql.django_integration.aggregates import Percentile
from tests.property.sql_twin import DATES, TEXTS
from tests.rows import task

one_of, pick = st.one_of, st.sampled_from

WORDS = ["", "a", "A", "ab", "b", " a ", "w1", "ß", "SS", "é", "É", "İ", "ı", "ǆ", "%", "_", "\\"]
WORDS += ["a*b", "日本", "😀", "a\nb", "celery", "SUCCESS"]
STATES = ["SUCCESS", "FAILURE", "STARTED", "PENDING"]
# Clock changes in Berlin and on Lord Howe Island, a new year in ISO week 53, and a leap day.
LANDMARKS = [(2026, 10, 25, 1), (2026, 3, 29, 1), (2026, 4, 4, 15), (2027, 1, 1), (2028, 2, 29)]
STEPS = [0, 1e-6, -1e-6, 1.5, 1800, -1800, 3600, -3600, 7200, -7200, 86400, -90000]
PARTS = {
    "year": (2026, 2028),
    "iso_year": (2026, 2028),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (43, 53),
    "day": (24, 31),
    "week_day": (1, 7),
    "iso_week_day": (1, 7),
    "hour": (0, 4),
    "minute": (29, 31),
    "second": (0, 1),
}
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
ORDERINGS = ["exact", "lt", "lte", "gt", "gte"]
PATTERNS = ["contains", "startswith", "endswith"]
PATTERNS += ["iexact", *(f"i{name}" for name in PATTERNS)]

words, numbers = pick(WORDS), st.integers(-3, 5)
lengths = pick([timedelta(seconds=seconds) for seconds in STEPS])
instants = st.builds(operator.add, pick([datetime(*at, tzinfo=UTC) for at in LANDMARKS]), lengths)


def maybe(values):
    return one_of(st.none(), values, values)


@st.composite
def tables(draw):
    """From a seed, which is much quicker to draw than each value."""
    random = draw(st.randoms(use_true_random=True))
    few = [None, *random.sample(WORDS, 6)]

    def moment():
        return datetime(*random.choice(LANDMARKS), tzinfo=UTC) + timedelta(0, random.choice(STEPS))

    return [
        task(
            f"{random.choice(WORDS)}{number}",
            **{name: random.choice(few) for name in TEXTS if name != "status"},
            status=random.choice(STATES),
            retries=random.choice([None, -2, 0, 0, 1, 3]),
            date_created=moment(),
            date_started=random.choice([None, moment(), moment()]),
            date_done=moment(),
        )
        for number in range(draw(pick([30, 30, 12, 1, 0])))
    ]


def lookup(fields, names, values):
    return st.builds(
        lambda field, name, value: Q((f"{field}__{name}", value)), fields, names, values
    )


def comparisons(fields, values):
    # Django answers some queries with an empty list by itself, and not as the database would.
    lists = st.builds(lambda one, more: [one, *more], values, st.lists(maybe(values), max_size=3))
    return one_of(
        lookup(fields, pick(ORDERINGS), one_of(values, fields.map(F))),
        lookup(fields, st.just("in"), lists),
        lookup(fields, st.just("range"), st.tuples(values, values)),
        lookup(fields, st.just("isnull"), st.booleans()),
    )


def trees(leaves):
    return st.recursive(
        one_of(*[leaves] * 3, st.just(Q())),
        lambda inner: one_of(
            inner.map(operator.invert),
            *(st.builds(op, inner, inner) for op in (operator.and_, operator.or_, operator.xor)),
        ),
        max_leaves=5,
    )


text_fields, date_fields = pick([*TEXTS, "task_id"]), pick(DATES)
portable_tests = one_of(
    comparisons(text_fields, one_of(words, pick(STATES))),
    comparisons(date_fields, instants),
    comparisons(st.just("retries"), numbers),
    comparisons(st.just("duration"), lengths),
    comparisons(date_fields.map("{}__date".format), instants.map(datetime.date)),
    *(
        comparisons(pick([f"{field}__{part}" for field in DATES]), st.integers(*bounds))
        for part, bounds in PARTS.items()
    ),
)
tests = one_of(
    portable_tests.map(lambda test: test),
    comparisons(text_fields, words),
    lookup(text_fields, pick(PATTERNS), one_of(words, text_fields.map(F))),
    lookup(text_fields, pick(["regex", "iregex"]), pick(["^a", "[bB]$", "^$", "w\\d", "a|é"])),
    comparisons(date_fields.map("{}__time".format), instants.map(datetime.time)),
)
portable_conditions, conditions = trees(portable_tests), trees(tests)


def call(functions, *arguments, field=None):
    options = {"output_field": field} if field else {}
    return st.builds(lambda made, *given: made(*given, **options), pick(functions), *arguments)


def choices(values, field):
    """The ways of choosing between values, which are the same for every type."""
    case = st.builds(
        lambda test, then, default: Case(When(test, then), default=default, output_field=field),
        tests,
        values,
        maybe(values),
    )
    return one_of(
        case, call([fn.Coalesce, fn.Greatest, fn.Least, fn.NullIf], values, values, field=field)
    )


def computed(operators, left, right, field):
    return call(operators, left, right).map(lambda made: ExpressionWrapper(made, field))


def texts(depth):
    columns = text_fields.map(F)
    if not depth:
        return columns
    text, field = texts(depth - 1), TextField()
    other, size = one_of(text, words.map(Value)), st.integers(1, 4)
    return one_of(
        columns,
        call([fn.Upper, fn.Lower, fn.Reverse, fn.Trim, fn.LTrim, fn.RTrim, fn.MD5], text),
        call([fn.Left, fn.Right, fn.Repeat, fn.Substr], text, one_of(size, st.just(F("retries")))),
        call([fn.Substr], text, st.just(F("retries")), size),
        call([fn.LPad, fn.RPad], text, size, other, field=field),
        call([fn.Replace], text, other, other, field=field),
        call([fn.Concat], text, one_of(other, integers(0)), field=field),
        call([fn.Cast], one_of(integers(0), moments(0), durations(0)), st.just(field)),
        choices(text, field),
    )


def integers(depth):
    if not depth:
        return st.just(F("retries"))
    number, text, field = integers(depth - 1), texts(depth - 1), IntegerField()
    return one_of(
        number,
        computed(
            [operator.add, operator.sub, operator.mul], number, one_of(number, numbers), field
        ),
        computed([operator.truediv, operator.mod], number, pick([-2, 2, 3]), field),
        call([fn.Abs], number),
        call([fn.Length, fn.Ord], text),
        call([fn.StrIndex], text, one_of(text, words.map(Value))),
        call([fn.Extract], moments(depth - 1), pick(list(PARTS))).map(lambda x: fn.Cast(x, field)),
        choices(number, field),
    )


def moments(depth):
    if not depth:
        return date_fields.map(F)
    moment, field = moments(depth - 1), DateTimeField()
    shift = one_of(lengths, durations(depth - 1))
    return one_of(
        moment,
        computed([operator.add, operator.sub], moment, shift, field),
        choices(moment, field),
    )


def durations(depth):
    if not depth:
        return st.just(F("duration"))
    length, moment, field = durations(depth - 1), moments(depth - 1), DurationField()
    return one_of(
        length,
        computed([operator.sub], moment, moment, field),
        computed([operator.add, operator.sub], length, one_of(length, lengths), field),
        computed([operator.mul], length, numbers, field),
        choices(length, field),
    )


buckets = one_of(
    call([fn.Trunc], moments(0), pick(UNITS)),
    call([fn.TruncDate, fn.TruncTime], moments(0)),
    call([fn.Extract], moments(0), pick(list(PARTS))),
)
values = one_of(
    *(kind(2).map(lambda made: made) for kind in (texts, integers, moments, durations)), buckets
)
columns = pick([*TEXTS, *DATES, "retries", "duration"])
group_keys = one_of(columns.map(F), buckets, texts(1).map(lambda made: made))


def aggregates(conditions=conditions):
    def made(functions, argument, distinct):
        return st.builds(
            lambda function, *given, filter, distinct: function(
                *given, filter=filter, **({"distinct": True} if distinct else {})
            ),
            pick(functions),
            argument,
            filter=one_of(st.none(), conditions),
            distinct=distinct,
        )

    return one_of(
        st.just(Count("*")),
        made([Count], one_of(columns, st.just("pk")), st.booleans()),
        made([Min, Max], columns, st.just(False)),
        made([Sum, Avg], st.just("retries"), st.booleans()),
        made([Sum], st.just("duration"), st.just(False)),
    )


percentiles = st.builds(Percentile, columns, pick([0, 0.1, 0.5, 0.95, 1]), filter=maybe(tests))


def sort_keys(expressions, explicit_nulls=False):
    nulls = [{"nulls_first": True}, {"nulls_last": True}, *([] if explicit_nulls else [{}, {}])]
    return st.lists(
        st.builds(
            lambda key, way, nulls: getattr(key, way)(**nulls),
            expressions,
            pick(["asc", "desc"]),
            pick(nulls),
        ),
        max_size=3,
    )


slices = one_of(
    st.just(slice(None)),
    st.builds(lambda start, size: slice(start, start + size), st.integers(0, 6), st.integers(0, 9)),
    st.builds(slice, st.integers(0, 6), st.none()),
)
