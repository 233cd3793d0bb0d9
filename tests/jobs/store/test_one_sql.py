"""Every statement of the store runs on both engines. New tables and methods are found, and need no line here."""

import ast
import inspect
import sys
import types
import typing
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from itertools import product
from pathlib import Path

import msgspec
import pytest

import onelane
from onelane.jobs import store as store_package
from onelane.jobs.errors import StoreError
from onelane.jobs.model import Job, State
from onelane.jobs.store.database import SqlTable

pytestmark = pytest.mark.both_engines

RUNS_SQL = {"_select", "_first", "_update", "query", "write"}
PLAIN = {str: "site", int: 1, float: 1798710090.123456, bool: True, bytes: b"site", types.NoneType: None}


def samples(kind):
    """A value of the type for each alternative that it has."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Job:
        return [msgspec.structs.replace(record(Job), state=state, run_by="bot") for state in State]
    if origin in (types.UnionType, typing.Union):
        return [value for part in parts for value in samples(part)]
    if origin is typing.Literal:
        return [parts[0]]
    if origin is typing.Annotated:
        return samples(parts[0])
    if origin is tuple and parts[-1] is not ...:
        return [tuple(samples(part)[0] for part in parts)]
    if origin is dict:
        return [{}]
    if origin:
        whole = tuple if origin in (tuple, Sequence) or inspect.isabstract(origin) else origin
        return [whole(samples(parts[0])[:1]), whole()]
    if kind in PLAIN:
        return [PLAIN[kind]]
    return [next(iter(kind))] if issubclass(kind, Enum) else [record(kind)]


def record(kind):
    required = [name for name, field in inspect.signature(kind).parameters.items() if field.default is field.empty]
    hints = typing.get_type_hints(kind)
    return kind(**{name: samples(hints[name])[0] for name in required})


def calls(table):
    """Each public method, with each mix of sample arguments."""
    for name, method in inspect.getmembers(table, inspect.ismethod):
        if not name.startswith("_") and name != "get":
            hints = typing.get_type_hints(method) | ({"record": table.record} if name == "put" else {})
            given = [each for each in inspect.signature(method).parameters.values() if each.kind != each.VAR_KEYWORD]
            for values in product(*(samples(hints[each.name]) for each in given)):
                pairs = list(zip(given, values, strict=True))
                named = {each.name: value for each, value in pairs if each.kind == each.KEYWORD_ONLY}
                yield method, [value for each, value in pairs if each.name not in named], named
    yield table.get, [msgspec.structs.astuple(samples(table.record)[0])[0]], {}


def statements(file):
    """The lines of each call in a file that runs SQL."""
    for node in ast.walk(ast.parse(Path(file).read_text())):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in RUNS_SQL:
            yield range(node.lineno, node.end_lineno + 1)


class Undo(Exception):
    pass


def test_every_statement_of_every_table_runs(world, monkeypatch):
    store = world.store
    tables = [table for table in vars(store).values() if isinstance(table, SqlTable)]
    reached, query = set(), store.database.query

    def noting(*arguments):
        frame = sys._getframe()
        while frame := frame.f_back:
            reached.add((frame.f_code.co_filename, frame.f_lineno))
        return query(*arguments)

    monkeypatch.setattr(store.database, "query", noting)
    monkeypatch.setattr("onelane.jobs.store.jobs.LONG_QUEUE", 0)  # some statements are only for a long queue
    for table, state in product(tables, [State.WAITING, State.DEFERRED]):
        for each in tables:
            each.put(samples(each.record)[0])
        world.edit_job(1, state=state)
        for method, values, named in calls(table):
            with suppress(Undo), store.transaction():
                # A sample makes little sense, so Python may fail on it. The database must not.
                with suppress(AssertionError, AttributeError, LookupError, TypeError, ValueError):
                    try:
                        method(*values, **named)
                    except StoreError as error:
                        pytest.fail(f"{table.name}.{method.__name__}: {error}")
                raise Undo

    files = {inspect.getfile(type(table)) for table in tables}
    never_run = [
        f"{file}:{lines[0]}"
        for file in files
        for lines in statements(file)
        if not any((file, line) in reached for line in lines)
    ]
    assert never_run == [], "no sample reaches these statements"


def test_every_record_comes_back_equal_and_a_time_keeps_its_digits(world):
    for table in vars(world.store).values():
        if isinstance(table, SqlTable):
            table.put(sample := samples(table.record)[0])
            table.put(sample)

            assert table.all() == [sample]


def test_only_the_store_and_the_code_for_several_machines_run_sql():
    allowed = (Path(store_package.__file__).parent.name, "hosts")
    files = [file for part in ("bot", "jobs") for file in Path(onelane.__path__[0], part).rglob("*.py")]
    with_sql = [file for file in files if "database.query(" in (text := file.read_text()) or "database.write(" in text]

    assert with_sql
    assert [file for file in with_sql if not set(allowed) & set(file.parts[-3:])] == []
