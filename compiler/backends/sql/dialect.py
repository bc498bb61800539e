"""The table of translations. In a template, `{0}` is the first argument and so on."""

from typing import NamedTuple

from ...ir import Fold, Pattern
from ...semantics.calendar import Part, Unit
from ...semantics.functions import MAX_TEXT

SECOND, MINUTE, HOUR, DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86_400 * 10**6
# Counted from here, Monday 1 January of the year 1, no date is negative.
YEAR_1 = -719_162 * DAY
SINCE_YEAR_1 = f"({{0}} + {-YEAR_1})"


def unless(unlike: str, sql: str) -> str:
    """For the values that DuckDB treats differently, an error hands the query to the evaluator."""
    return f"CASE WHEN {unlike} THEN error('inexact') ELSE {sql} END"


def _finite(sql: str) -> str:
    """DuckDB gives infinity or NaN where we raise an error."""
    return unless(f"NOT isfinite({sql})", sql)


def _rounded(number: str, places: str) -> str:
    """We round the first 15 digits. That matters only close to a half, where text decides."""
    scaled = f"({number} * pow(10, {places}))"
    near_half = f"abs({scaled}) > 1e9 OR abs(abs({scaled}) % 1 - 0.5) < 1e-5"
    digits = f"printf('%.15g', {number})::DECIMAL(38, 20) * pow(10, {places})::SMALLINT"
    whole = f"CASE WHEN {near_half} THEN round({digits})::BIGINT::DOUBLE ELSE round({scaled}) END"
    unlike = f"{places} NOT BETWEEN 0 AND 4 OR abs({scaled}) > 1e15"
    return unless(unlike, f"{whole} / pow(10, {places})")


# A duration is divided to the nearest microsecond, and a half goes to the even one.
DIVIDE_DURATION = (
    "{0} // {1} + CASE WHEN 2 * abs({0} % {1}) + abs({0} // {1} % 2) > abs({1}) "
    "THEN sign({0}) * sign({1}) ELSE 0 END"
)
# DuckDB makes a capital of ß, and does not know the letters of the latest Unicode.
NEW_LETTERS = r"ƛɤᲉᲊ\x{{a7cb}}-\x{{a7dc}}\x{{10d50}}-\x{{10d85}}\x{{16ea0}}-\x{{16ed3}}"


def _recased(function: str, unlike: str) -> str:
    beyond_ascii = "strlen({0}) > length({0})"
    return unless(f"{beyond_ascii} AND regexp_matches({{0}}, '[{unlike}]')", function + "({0})")


# By a function's name and its arguments' types, or by its name alone for any types but TIME.
FUNCTIONS = {
    **{name: f"{{0}} {name} {{1}}" for name in ("+", "-", "*", "&", "|")},
    **{name: name + "({0})" for name in ("abs", "sign", "ceil", "floor", "length", "md5")},
    **{name: name + "({0}, ' ')" for name in ("trim", "ltrim", "rtrim")},
    **{name: name + "({all})" for name in ("greatest", "least", "concat", "left", "right")},
    **{name: name + "({all})" for name in ("sha1", "sha256", "replace", "atan2", "pi", "random")},
    **{name: name + "({0}, {1}::INTEGER, {2})" for name in ("lpad", "rpad")},
    **{name: _finite(name + "({all})") for name in ("sqrt", "exp", "ln", "power")},
    **{name: _finite(name + "({0})") for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    "log": unless("least({all}) <= 0 OR {0} = 1", "ln({1}) / ln({0})"),
    "#": "xor({0}, {1})",
    "xor": "list_count(list_filter([{all}], lambda x: x)) % 2 = 1",
    "/ duration real": "{0} / {1}",
    "/ integer integer": "{0} // {1}",
    "/ real real": _finite("{0} / {1}"),
    "/ duration integer": DIVIDE_DURATION,
    "% integer integer": "{0} % {1}",
    "% real real": _finite("{0} % {1}"),
    "ceil integer": "{0}",
    "floor integer": "{0}",
    "round real integer": _rounded("{0}", "{1}"),
    "days": f"{{0}} // {DAY}",
    "hours": f"{{0}} % {DAY} // {HOUR}",
    "minutes": f"{{0}} % {HOUR} // {MINUTE}",
    "seconds": f"{{0}} % {MINUTE} // {SECOND}",
    "total_seconds": "{0} / 1e6",
    "upper": _recased("upper", "ß" + NEW_LETTERS),
    "lower": _recased("lower", NEW_LETTERS),
    "reverse": unless("strlen({0}) > length({0}) OR contains({0}, chr(13))", "reverse({0})"),
    "repeat": unless(f"strlen({{0}}) * {{1}} > {MAX_TEXT}", "repeat({0}, {1})"),
    "position": "strpos({0}, {1})",
    "ord": "CASE WHEN {0} = '' THEN 0 ELSE unicode({0}) END",
    "substring text integer": "substring({0}, CASE WHEN {1} < 1 THEN 1 ELSE {1} END)",
    "substring text integer integer": unless("{1} < 1 OR {2} < 0", "substring({all})"),
    # A cast is named after its result.
    **dict.fromkeys(("integer boolean", "boolean integer", "real integer", "local date"), "{0}"),
    **dict.fromkeys(("text integer", "text boolean"), "{0}"),
    "text local": "make_timestamp({0})",
    "text date": "make_timestamp({0})::DATE",
    "text in UTC timestamp": "make_timestamp({0}) || '+00'",
    "integer real": _rounded("{0}", "0"),
    "integer text": unless("NOT regexp_full_match({0}, '-?[0-9]+')", "{0}"),
    "real text": unless(r"NOT regexp_full_match({0}, '-?[0-9]+(\.[0-9]+)?')", "{0}"),
}

TRUNCATIONS = {
    **{unit: f"epoch_us(date_trunc('{unit.name}', make_timestamp({{0}})))" for unit in Unit},
    **{
        unit: f"{SINCE_YEAR_1} // {length} * {length} - {-YEAR_1}"
        for unit in (Unit.SECOND, Unit.MINUTE, Unit.HOUR, Unit.DAY, Unit.WEEK)
        if (length := int(unit.value.total_seconds()) * SECOND)
    },
}
EXTRACTIONS = {
    Part.YEAR: "year(make_timestamp({0}))",
    Part.ISO_YEAR: "isoyear(make_timestamp({0}))",
    Part.QUARTER: "quarter(make_timestamp({0}))",
    Part.MONTH: "month(make_timestamp({0}))",
    Part.WEEK: "week(make_timestamp({0}))",
    Part.DAY: "day(make_timestamp({0}))",
    Part.WEEK_DAY: f"({SINCE_YEAR_1} // {DAY} + 1) % 7 + 1",
    Part.ISO_WEEK_DAY: f"{SINCE_YEAR_1} // {DAY} % 7 + 1",
    Part.DATE: TRUNCATIONS[Unit.DAY],
    Part.HOUR: f"{SINCE_YEAR_1} % {DAY} // {HOUR}",
    Part.MINUTE: f"{SINCE_YEAR_1} % {HOUR} // {MINUTE}",
    Part.SECOND: f"{SINCE_YEAR_1} % {MINUTE} // {SECOND}",
    Part.TIME: f"{SINCE_YEAR_1} % {DAY}",
}
MATCHES = {
    Pattern.EQUALS: "{0} = {1}",
    Pattern.CONTAINS: "contains({0}, {1})",
    Pattern.STARTS: "starts_with({0}, {1})",
    Pattern.ENDS: "suffix({0}, {1})",
}


class Folding(NamedTuple):
    """In `aggregates`, `{0}` is the argument, perhaps after DISTINCT, and `{1}` is a fraction."""

    aggregates: tuple[str, ...]
    result: str = "{0}"  # from those aggregates, and then the fraction


FOLDS = {
    **{fold: Folding((fold.value + "({0})",)) for fold in Fold},
    Fold.AVG: Folding(("sum({0})::DOUBLE", "nullif(count({0}), 0)"), "{0} / {1}"),
    # DuckDB rounds the rank in another way, so it gives both candidates and we choose.
    Fold.PERCENTILE: Folding(
        ("quantile_disc({0}, [greatest({1} - 1e-12, 0), least({1} + 1e-12, 1)])", "count({0})"),
        "{0}[1 + (ceil({2} * {1}) > ceil(({2} - 1e-12) * {1}))::INTEGER]",
    ),
}
MEAN_DURATION = Folding(("sum({0})::BIGINT", "nullif(count({0}), 0)"), DIVIDE_DURATION)
