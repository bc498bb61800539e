"""From the syntax tree to a predicate of the IR.

name:billing.* -worker:a age<2h

name STARTS WITH 'billing.' AND NOT (worker = 'a' AND worker IS NOT NULL) AND done > '10:00'
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

from .. import ir
from ..ir import Op, Pattern
from ..semantics.text import upper
from . import literals
from .errors import cite
from .syntax import ANYTHING, All, Either, Not, Query, Test, Value, Word
from .vocabulary import Reading, Term, Vocabulary

_TEXTUAL = (Reading.EXACT, Reading.CASELESS, Reading.SUBSTRING)
_MIRRORED = {Op.LT: Op.GT, Op.LE: Op.GE, Op.GT: Op.LT, Op.GE: Op.LE}


def lower(query: Query, vocabulary: Vocabulary, *, zone: tzinfo, now: datetime) -> ir.Expr:
    return _Lowering(vocabulary, zone, now.astimezone(UTC)).query(query, negated=False)


@dataclass(frozen=True)
class _Lowering:
    vocabulary: Vocabulary
    zone: tzinfo
    now: datetime

    def query(self, query: Query, negated: bool) -> ir.Expr:
        match query:
            case All(operands):
                return _join(ir.And, (self.query(each, negated) for each in operands))
            case Either(operands):
                return _join(ir.Or, (self.query(each, negated) for each in operands))
            case Not(operand):
                return ir.Not(self.query(operand, not negated))
            case Word(text):
                searched = self.vocabulary.searched
                tests = (_definite(_contains(each, text), each, negated) for each in searched)
                return _join(ir.Or, tests)
            case Test():
                term = self.term(query)
                if ANYTHING in query.values and query.op is Op.EQ:
                    return _present(term)
                return _definite(self.test(query, term), term, negated)

    def term(self, test: Test) -> Term:
        if test.field not in self.vocabulary.terms:
            raise self.vocabulary.unknown_field(test.field, test.place)
        return self.vocabulary.terms[test.field]

    def test(self, test: Test, term: Term) -> ir.Expr:
        name = test.field
        if term.reading in _TEXTUAL and test.op is not Op.EQ:
            problem = f"{cite(name)} is text, which {test.op.value} does not compare"
            raise test.error(problem, f'Write {name}:value, or {name}:"<value>".')
        if term.reading in (Reading.AGE, Reading.SPAN) and test.op is Op.EQ:
            raise test.error(f"{cite(name)} needs < or >", f"Write it like {name}<5m or {name}>2h.")
        if term.reading is Reading.SUBSTRING:
            return _join(ir.Or, (_contains(term, value.text) for value in test.values))
        if term.reading in _TEXTUAL:
            return _any_text(term, test.values)
        return _join(ir.Or, (self.comparison(term, test.op, value) for value in test.values))

    def comparison(self, term: Term, op: Op, value: Value) -> ir.Expr:
        def compare(op: Op, bound: object) -> ir.Expr:
            return ir.Compare(op, term.expr, ir.Literal(bound))

        try:
            if term.reading is Reading.NUMBER:
                return compare(op, literals.number(value))
            if term.reading is Reading.SPAN:
                return compare(op, literals.span(value))
            if term.reading is Reading.AGE:
                return compare(_MIRRORED[op], self.now - literals.span(value))
            start, end = literals.period(value, self.zone, self.now)
            if op is Op.EQ:
                return ir.And((compare(Op.GE, start), compare(Op.LT, end)))
            edge = start if op in (Op.LT, Op.GE) else end
            return compare(Op.LT if op in (Op.LT, Op.LE) else Op.GE, edge)
        except OverflowError:
            problem = f"{cite(value.text)} is out of range"
            raise value.error(problem, "Stay between the years 2 and 9998.") from None


def _any_text(term: Term, values: Iterable[Value]) -> ir.Expr:
    caseless = term.reading is Reading.CASELESS
    exact, tests = set(), list[ir.Expr]()
    for value in values:
        if len(value.pieces) == 1 and not caseless:
            exact.add(value.text)
        elif upper(value.text) in term.spellings:
            exact.add(upper(value.text))
        else:
            how, pattern = _wildcard(value.pieces)
            tests.append(ir.Match(how, term.expr, ir.Literal(pattern), caseless))
    if len(exact) == 1:
        tests.insert(0, ir.Compare(Op.EQ, term.expr, ir.Literal(exact.pop())))
    elif exact:
        tests.insert(0, ir.In(term.expr, frozenset(exact)))
    return _join(ir.Or, tests)


def _wildcard(pieces: tuple[str, ...]) -> tuple[Pattern, str]:
    if len(pieces) == 1:
        return Pattern.EQUALS, pieces[0]
    first, middle, last = pieces[0], [piece for piece in pieces[1:-1] if piece], pieces[-1]
    match first, middle, last:
        case _, [], "":
            return Pattern.STARTS, first
        case "", [], _:
            return Pattern.ENDS, last
        case "", [only], "":
            return Pattern.CONTAINS, only
    # The leftmost place of a piece is always the best, so an atomic group never gives it back.
    inner = "".join(f"(?>.*?{re.escape(piece)})" for piece in middle)
    return Pattern.REGEX, rf"(?s)\A{re.escape(first)}{inner}.*{re.escape(last)}\Z"


def _contains(term: Term, text: str) -> ir.Expr:
    return ir.Match(Pattern.CONTAINS, term.expr, ir.Literal(text), ignore_case=True)


def _present(term: Term) -> ir.Expr:
    return ir.Not(ir.IsNull(term.expr))


def _definite(test: ir.Expr, term: Term, negated: bool) -> ir.Expr:
    """Under a negation, false in place of null, so that rows without a value are kept."""
    return ir.And((test, _present(term))) if negated and term.nullable else test


def _join(junction: type[ir.Junction], operands: Iterable[ir.Expr]) -> ir.Expr:
    each = tuple(operands)
    return each[0] if len(each) == 1 else junction(each)
