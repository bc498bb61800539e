"""From text to the syntax tree, or to a SearchError that says what to change."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ..ir import Op
from . import syntax
from .errors import SearchError, cite

MAX_LENGTH = 4096
MAX_NESTING = 20  # parentheses and negations around any one term

OPERATORS = {op.value: op for op in Op} | {"": Op.EQ, "==": Op.EQ, "≤": Op.LE, "≥": Op.GE}
QUOTES = "\"'“”„«»‘’"
_VALUES = ("VALUE", "QUOTED", "DATE_AND_TIME", "SPACED_SPAN")
_QUOTE_IT = "To search for it as text, put it in double quotes."


def parse(text: str) -> syntax.Query:
    check_length(text)
    parser, reader = _lark().parse_interactive(text), _Proofreader(text)
    try:
        for token in parser.iter_parse():
            reader.read(token)
        query: syntax.Query = parser.feed_eof()  # type: ignore[no-untyped-call]
    except UnexpectedToken as error:
        at = len(text) if error.token.type == "$END" else error.token.start_pos
        raise reader.unexpected(at or 0) from None
    except UnexpectedCharacters as error:
        raise reader.unexpected(error.pos_in_stream or 0) from None
    return query


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        problem = f"The query is longer than {MAX_LENGTH:,} characters"
        raise SearchError(problem, "Shorten it.", MAX_LENGTH, len(text))


def fields_in(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each name that stands where a field would, and its place. The text need not parse."""
    opening = _terminals("_OPEN", "_MINUS", "_NOT", "_OR", "_AND")
    term = rf"(?<!\S)(?:{opening})*+(?:{_terminals('QUOTED')}|({_terminals('FIELD')}))"
    return ((found[1].lower(), found.span(1)) for found in re.finditer(term, text) if found[1])


@cache
def _lark() -> Lark:
    grammar = files(__package__).joinpath("grammar.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", transformer=_Builder())


def _terminals(*names: str) -> str:
    return "|".join(_lark().get_terminal(name).pattern.to_regexp() for name in names)


@v_args(inline=True)
class _Builder(Transformer[Token, syntax.Query]):
    def either(self, *operands: syntax.Query) -> syntax.Query:
        return syntax.Either(operands)

    def all(self, *operands: syntax.Query) -> syntax.Query:
        return syntax.All(operands)

    def negation(self, operand: syntax.Query) -> syntax.Query:
        return syntax.Not(operand)

    def word(self, token: Token) -> syntax.Query:
        return syntax.Word(_value(token).text)

    def test(self, field: Token, operator: Token, *values: Token) -> syntax.Query:
        op = Op.EQ if operator == "!=" else OPERATORS[operator.lstrip(":").strip()]
        test = syntax.Test(field.lower(), op, tuple(map(_value, values)), place=_place(field))
        return syntax.Not(test) if operator == "!=" else test


def _value(token: Token) -> syntax.Value:
    """A backslash escapes `*`, and within quotes also a quote or a backslash. Others stay."""
    text, escapable = (token[1:-1], rf"*\\{QUOTES}") if token.type == "QUOTED" else (token, "*")
    pieces = [""]
    for escaped, plain in re.findall(rf"\\([{escapable}])|(.)", text, re.DOTALL):
        if plain == "*":
            pieces.append("")
        else:
            pieces[-1] += escaped or plain
    return syntax.Value(tuple(pieces), place=_place(token))


def _place(token: Token) -> tuple[int, int]:
    start = token.start_pos or 0
    return start, start + len(token)


class _Proofreader:
    """Follows the tokens, to refuse what would parse but mislead, and to explain a failure."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.last = Token("START", "")
        self.field = ""
        self.around: list[Token] = []  # the parentheses and negations that are still open

    def read(self, token: Token) -> None:
        start, end = _place(token)
        last, kind = self.last, token.type
        if self._value_is_due() and (kind not in _VALUES or self._starts_a_term(token)):
            raise self.unexpected(start)
        touching = last.type in (*_VALUES, "WORD") and _place(last)[1] == start
        if touching and kind not in ("_CLOSE", "_COMMA"):
            problem = f"{cite(token)} follows {cite(last)} with no space"
            fix = "Add a space, or put the whole text in double quotes."
            raise SearchError(problem, fix, start, end)
        if kind == "FIELD":
            self.field = token
        self._nest(token)
        self.last = token

    def _value_is_due(self) -> bool:
        return self.last.type in ("IS", "ORDER", "_COMMA")

    def _starts_a_term(self, value: Token) -> bool:
        """As in `status: age<2h` or `status:a, OR b`, where a value was left out."""
        start = _place(value)[0]
        if self.last.type != "_COMMA" and _place(self.last)[1] == start:
            return False
        term = f"(?:{_terminals('_MINUS')})?{_terminals('FIELD')}"
        if self.text[start - 1].isspace():
            term += f"|{_terminals('_OR', '_AND', '_NOT')}"
        return re.compile(term).match(self.text, start) is not None

    def _nest(self, token: Token) -> None:
        if token.type in ("_OPEN", "_NOT", "_MINUS"):
            self.around.append(token)
            if len(self.around) > MAX_NESTING:
                problem = f"The query is nested more than {MAX_NESTING} levels deep"
                raise SearchError(problem, "Use fewer parentheses and negations.", *_place(token))
            return
        if token.type == "_CLOSE" and self.around:
            self.around.pop()
        while self.around and self.around[-1].type != "_OPEN":
            self.around.pop()

    def unexpected(self, at: int) -> SearchError:
        last, found = self.last, self.text[at : at + 1]
        opened = [token for token in self.around if token.type == "_OPEN"]
        place = _place(last)
        if found and found in QUOTES:
            problem, fix = "This quote is never closed", "Add the closing quote."
            place = at, len(self.text)
        elif last.type == "_COMMA":
            problem = "No value follows this comma"
            fix = "Remove it, or put the next value in double quotes."
        elif self._value_is_due() and found == "(":
            problem, place = "A value cannot start with a parenthesis", (at, at + 1)
            fix = f"For any of several, write {self.field}:a,b. {_QUOTE_IT}"
        elif self._value_is_due():
            problem = f"{cite(self.field)} needs a value"
            fix = f"Write it straight after {cite(last)}, in double quotes if it has spaces."
        elif last.type in ("_OR", "_AND", "_NOT", "_MINUS"):
            problem, fix = f"No condition follows {cite(last)}", f"Add one. {_QUOTE_IT}"
        elif not found and opened:
            problem, fix, place = "This parenthesis is never closed", "Add ')'.", _place(opened[-1])
        elif not found:
            problem, fix = "The query is empty", "Write a condition, as field:value."
        elif found == ")" and last.type == "_OPEN":
            problem, fix = "These parentheses are empty", f"Remove them. {_QUOTE_IT}"
        else:
            word = ")" if found == ")" else self.text[at:].split()[0]
            problem, fix = f"{cite(word)} cannot stand here", f"Remove it. {_QUOTE_IT}"
            place = at, at + len(word)
        return SearchError(problem, fix, *place)
