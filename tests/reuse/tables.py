"""Tables in memory, and as much SQL as the simulated projects and the gate's readings use.

A row is an id and a value. A query's rows are a hash of all that Snowflake's would depend on.
"""

import copy
import itertools
import json
import re
import zlib
from dataclasses import dataclass, field, replace

_NAME = r'((?:"?D"?\."?S"?\.)"?\w+"?)'
_COMMENT = re.compile(r"\s*/\*.*?\*/")


class SqlError(Exception):
    errno, sfqid = 2003, "an answer"


class Moment(int):
    timestamp = int.__float__


@dataclass(frozen=True)
class Table:
    created: int
    token: int = 0
    rows: tuple = ()
    columns: tuple = ("ID", "VALUE")
    query: str = ""
    """A view's."""
    grants: frozenset = frozenset()
    mask: int = 0
    """One that the definition shows."""
    hidden_mask: int = 0
    """One that only a plan shows."""
    is_readable: bool = True
    filling: str = "filled"
    """Its last column has no NULL, is `mixed`, or has nothing else and so is `default`."""
    is_last_added: bool = False
    streamed: int | None = None
    """How many writes its stream has seen, if it has one."""


@dataclass
class Data:
    readings: dict
    tables: dict = field(default_factory=dict)
    dropped: dict = field(default_factory=dict)
    ticks: itertools.count = field(default_factory=lambda: itertools.count(1))
    moment: int = 0
    """What the clock and RANDOM give."""
    date: int = 0
    zone: int = 0
    role: str = "R"
    has_failing_rows: bool = True
    mixed_one_in: int = 2**32
    """How often a query leaves NULLs in its last column."""
    future_grants: frozenset = frozenset()
    unread: set = field(default_factory=set)
    """What a build has just written, and its gate has yet to read. A write by anybody else then is the stated race."""

    def fork(self):
        return replace(self, tables=dict(self.tables), dropped=dict(self.dropped), unread=set())

    def change(self, name, **changes):
        """As DML does."""
        self.tables[name] = replace(self.tables[name], **{"token": next(self.ticks), **changes})

    def alter(self, name, **changes):
        moves = self.readings["token_of_ddl"] == "moved"
        self.change(name, **{"token": next(self.ticks) if moves else self.tables[name].token, **changes})

    def create(self, name, **fields):
        self.drop(name)
        grants = frozenset() if "query" in fields else self.future_grants
        self.tables[name] = Table(
            **{"created": (tick := next(self.ticks)), "token": tick, "grants": grants, **fields}
        )

    def drop(self, name):
        if name in self.tables:
            self.dropped[name] = self.tables.pop(name)

    def swap(self, one, other):
        self.tables[one], self.tables[other] = self.tables[other], self.tables[one]
        self.alter(one), self.alter(other)


def short(written):
    return written.replace('"', "").upper().rpartition(".")[2]


class Session:
    """`work` is called while a statement is on the warehouse, between its reading and its writing."""

    def __init__(self, data, work=lambda sql: None, wait=lambda: None):
        self.data, self._work, self._wait = data, work, wait
        self.temporary, self.pending, self.wrote = {}, None, set()
        self.zone, self.role = data.zone, data.role

    def fork(self):
        other = copy.copy(self)
        other.data, other.temporary, other.pending = self.data.fork(), dict(self.temporary), None
        other._work, other._wait, other.wrote = lambda sql: None, lambda: None, set()
        return other

    def execute(self, sql):
        """The answer's rows."""
        sql = _COMMENT.sub("", sql)
        for pattern, handler in _HANDLERS:
            if found := pattern.match(sql):
                try:
                    return handler(self, *found.groups()) or [{"status": "done"}]
                except KeyError as error:
                    raise SqlError(f"{error} does not exist") from None
        raise NotImplementedError(sql)

    def get(self, written):
        return self.temporary.get(name := short(written)) or self.data.tables[name]

    def rows_of(self, written):
        if not (table := self.get(written)).is_readable:
            raise SqlError("not authorized")
        rows = self.evaluate(table.query) if table.query else table.rows
        return [
            (key, _hash(value, table.columns, table.filling, table.mask, table.hidden_mask))
            for key, value in rows
        ]

    def evaluate(self, query):
        body, _, newer_than = query.partition(" where id > (select max(id) from ")
        salt = [re.sub(_NAME, "", body), self.zone, self.role]
        salt += [self.data.date] * ("current_date" in body) + [self.data.moment] * ("random()" in body)
        least = max((key for key, _ in self.rows_of(newer_than[:-1])), default=0) if newer_than else 0
        values = {}
        for name in re.findall(_NAME, body):
            for key, value in self.rows_of(name):
                values[key] = _hash(values.get(key), value, salt)
        return tuple(sorted(each for each in values.items() if each[0] > least))

    # What a client sends

    def _create_as(self, kind, name, query):
        self._commit()
        name, is_view = short(name), "view" in kind
        rows = self.evaluate(query)
        fields = (
            {"query": query}
            if is_view
            else {"rows": rows, "filling": "filled" if _hash(rows) % self.data.mixed_one_in else "mixed"}
        )
        if not is_view:
            self._work(name)
        if "temporary" in kind:
            self.temporary[name] = Table(next(self.data.ticks), **fields)
        else:
            self.data.create(name, **fields)
            self._mark(name)

    def _create(self, name):
        if short(name) in self.data.tables:
            raise SqlError("it exists")
        self.data.create(short(name))

    def _copy(self, name, how, other):
        source = self.get(other)
        rows = source.rows if how == "clone" else ()
        self._create(name)
        filling = source.filling if how == "clone" else "filled"
        self.data.change(
            short(name), rows=rows, columns=source.columns, grants=source.grants, filling=filling
        )

    def _create_like(self, name, other):
        self.temporary[short(name)] = Table(next(self.data.ticks), columns=self.get(other).columns)

    def _drop(self, name):
        if not self.temporary.pop(short(name), None):
            self.data.drop(short(name))

    def _swap(self, one, other):
        self.data.swap(short(one), short(other))
        self._mark(short(one))

    def _rename(self, old, new):
        if short(new) in self.data.tables:
            raise SqlError("it exists")
        self.data.tables[short(new)] = self.data.tables.pop(short(old))
        self._mark(short(new))

    def _load(self, overwrite, name, values):
        rows, old = (
            tuple(map(tuple, json.loads(f"[{values.replace('(', '[').replace(')', ']')}]"))),
            self.get(name).rows,
        )
        self._work(short(name))
        # Rows that others have inserted meanwhile stay.
        self._write(
            name,
            lambda now: (
                rows + tuple(row for row in now if row[0] not in dict(old)) if overwrite else now + rows
            ),
            replaces=True,
        )
        return [{"number of rows inserted": len(rows)}]

    def _merge(self, name, source):
        rows = dict(self.rows_of(source))
        updated = len(rows.keys() & dict(self.get(name).rows).keys())
        self._work(short(name))
        if rows or self.data.readings["token_of_no_op"] == "moved":
            self._write(name, lambda now: tuple(sorted((dict(now) | rows).items())))
        return [{"number of rows inserted": len(rows) - updated, "number of rows updated": updated}]

    def _update(self, name):
        count = len(self.get(name).rows)
        self._work(short(name))
        self._write(name, lambda now: tuple((key, value + 1) for key, value in now))
        return [{"number of rows updated": count}]

    def _grant(self, name, role):
        while short(name) in self.data.unread - self.wrote:
            self._wait()
        table = self.get(name)
        self.data.tables[short(name)] = replace(table, grants=table.grants | {role.upper()})

    def _test(self, name):
        failures = sum(value % 23 == 0 for _, value in self.rows_of(name)) * self.data.has_failing_rows
        self._work(f"TEST_{short(name)}")
        return [{"failures": failures, "should_warn": failures > 0, "should_error": False}]

    def _begin(self):
        self.pending = self.pending or []

    def _rollback(self):
        self.pending = None

    def _commit(self):
        pending, self.pending = self.pending or [], None
        while any(name in self.data.unread - self.wrote and not replaces for name, _, replaces in pending):
            self._wait()
        for name, change, replaces in pending:
            table = self.data.tables[name]
            streamed = None if table.streamed is None else table.streamed + 1
            filling = "filled" if replaces else table.filling
            self.data.change(name, rows=change(table.rows), streamed=streamed, filling=filling)
            if replaces:
                self._mark(name)

    def _write(self, name, change, *, replaces=False):
        is_alone = self.pending is None
        self.pending = [*(self.pending or []), (short(name), change, replaces)]
        if is_alone:
            self._commit()

    def _mark(self, name):
        self.wrote.add(name)
        self.data.unread.add(name)

    def has_been_answered(self):
        self.data.unread -= self.wrote
        self.wrote.clear()

    # What the gate sends

    def _constants(self, items):
        return [
            {
                name.lower(): json.loads(value.lower()) if "'" not in value else value
                for value, name in re.findall(r"(\d+|False|'.*') as \"([^\"]+)\"", items)
            }
        ]

    def _objects(self, pattern):
        like = re.compile(pattern.replace("%", ".*").replace("_", "."))
        return [
            {
                "name": name,
                "kind": "VIEW" if table.query else "TABLE",
                "created_on": Moment(table.created),
                "rows": len(table.rows),
            }
            for name, table in (*self.data.tables.items(), *self.temporary.items())
            if like.fullmatch(name)
        ] or [{"name": ""}]

    def _tokens(self, calls):
        row = {
            "role": self.role,
            "secondary_roles": "",
            "date": self.data.date,
            "transaction": self.pending is not None or None,
        }
        for name, alias in re.findall(rf"get_ddl\('table', '{_NAME}'\) as (\w+)", calls):
            table, kind = self.get(name), "temporary " * (short(name) in self.temporary)
            columns = ", ".join(table.columns) + " with masking policy p" * bool(table.mask)
            row[alias] = f"create or replace {kind}" + (
                f"view V ({columns}) as ({table.query})" if table.query else f"table T ({columns})"
            )
        for name, alias in re.findall(rf"commit_time\('{_NAME}'\)::varchar as (\w+)", calls):
            row[alias] = str(self.get(name).token)
        return [row]

    def _partitions(self, query):
        """Each table is one partition."""
        steps = []
        for name, is_negated in re.findall(rf"{_NAME} where \w+ is (not )?null", query):
            if not (table := self.get(name)).is_readable:
                raise SqlError("not authorized")
            is_pruned = table.filling == ("default" if is_negated else "filled")
            is_pruned &= not (table.is_last_added and self.data.readings["added_column"] == "scanned")
            counts = {"partitionsAssigned": int(not is_pruned), "partitionsTotal": 1}
            steps.append({"operation": "TableScan", "objects": [f"D.S.{short(name)}"], **counts})
        return [{"content": json.dumps({"Operations": [steps]})}]

    def _explain(self, query):
        steps = []
        for name in (pending := re.findall(_NAME, query)):
            if not (table := self.get(name)).is_readable:
                raise SqlError("not authorized")
            pending += re.findall(_NAME, table.query)
            objects = [] if table.query else [f"D.S.{short(name)}"]
            steps.append({"operation": "TableScan", "objects": objects, "expressions": [table.hidden_mask]})
        return [{"content": json.dumps({"Operations": [steps]})}]

    def _grants(self, name):
        owner = {"privilege": "OWNERSHIP", "grantee_name": self.role}
        return [owner, *({"privilege": "SELECT", "grantee_name": role} for role in self.get(name).grants)]

    def _future_grants(self, kind):
        roles = self.data.future_grants if kind == "schema" else ()
        rows = [{"privilege": "SELECT", "grant_on": "TABLE", "grantee_name": role} for role in roles]
        return [{"grant_on": "VIEW"}, *rows]

    def _tables(self, name):
        return [{"name": name, "change_tracking": "OFF" if self.get(name).streamed is None else "ON"}]


def _hash(*parts):
    return zlib.crc32(repr(parts).encode())


_HANDLERS = [
    (re.compile(pattern, re.DOTALL), handler)
    for pattern, handler in {
        r"show objects like '(.*)' in schema": Session._objects,
        r"select (current_role\(\).*)": Session._tokens,
        r"show tables like '(.*)' in schema": Session._tables,
        r"show future grants in (\w+)": Session._future_grants,
        r"explain using json (select 1 from .*)": Session._partitions,
        r"explain using json (.*)": Session._explain,
        rf"show grants on table {_NAME}": Session._grants,
        "show parameters": lambda session: [{"key": "TIMEZONE", "value": session.zone}],
        "show databases": lambda session: [{"name": "D", "origin": "", "kind": "STANDARD"}],
        rf"create or replace ((?:temporary )?(?:table|view)) {_NAME} as\s+\((.*)\)": Session._create_as,
        rf"create or replace temporary table {_NAME} like {_NAME}": Session._create_like,
        rf"create table {_NAME} \(": Session._create,
        rf"create table {_NAME} (clone|like) {_NAME} copy grants": Session._copy,
        rf"drop (?i:table|view) (?:if exists )?{_NAME}": Session._drop,
        rf"alter table {_NAME} swap with {_NAME}": Session._swap,
        rf"alter (?i:table|view) {_NAME} rename to {_NAME}": Session._rename,
        rf"insert (overwrite )?into {_NAME} values (.*)": Session._load,
        rf"merge into {_NAME} using {_NAME}": Session._merge,
        rf"update {_NAME} set": Session._update,
        rf"grant select on {_NAME} to (\w+)": Session._grant,
        rf"select count\(\*\) as failures from {_NAME} dbt_internal_test": Session._test,
        r"select ((?:\d|').*)": Session._constants,
        "begin": Session._begin,
        "commit": Session._commit,
        "rollback": Session._rollback,
        "alter session|describe": lambda session: None,
    }.items()
]
