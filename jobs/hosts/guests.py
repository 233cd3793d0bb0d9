"""Guests' logins. Each can call the functions `ask` and `leave`, and has no right to any table."""

import re
import secrets
from urllib.parse import quote

from onelane.jobs.config.env import DATABASE
from onelane.jobs.errors import ConfigError, StoreError
from onelane.jobs.store.database import Database
from onelane.jobs.text import excerpt

_MOST_CONNECTIONS = 40  # so that a guest cannot use up the server's
_LONGEST_LOGIN = 63

# PostgreSQL lets every login store large objects. Only a superuser can change that: for others, REVOKE does nothing.
_OPEN_TO_ALL = "SELECT oid::regprocedure::text FROM pg_proc WHERE proname ~ '^lo_(creat|from)'"


def add(database: Database, name: str) -> tuple[str, str]:
    """Make a guest's login, or give it a new password. Return the login and the password."""
    login, password = _login(database, name), secrets.token_urlsafe(24)
    ((place, schema, owner, may),) = database.query(
        """SELECT quote_ident(current_database()), quote_ident(current_schema()), quote_ident(current_user),
                  (SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user)"""
    )
    if not may:
        remedy = f"Have the server's administrator run: ALTER ROLE {owner} CREATEROLE"
        raise StoreError(f"The login in {DATABASE} may not make other logins. {remedy}")
    role = _quoted(login)
    with database.transaction():
        exists = database.query("SELECT 1 FROM pg_roles WHERE rolname = ?", [login])
        if exists and name not in names(database):
            raise ConfigError(f"The server has a login {login} that is no guest of this database. Choose another name.")
        settings = f"LOGIN CONNECTION LIMIT {_MOST_CONNECTIONS} PASSWORD ?"
        database.query(f"{'ALTER' if exists else 'CREATE'} ROLE {role} {settings}", [password])
        database.query(
            f"""ALTER ROLE {role} SET idle_in_transaction_session_timeout = '2s';
                REVOKE TEMPORARY ON DATABASE {place} FROM PUBLIC; REVOKE CREATE ON SCHEMA {schema} FROM PUBLIC;
                GRANT CONNECT ON DATABASE {place} TO {role}; GRANT USAGE ON SCHEMA {schema} TO {role};
                GRANT CREATE ON SCHEMA {schema} TO {owner}; GRANT EXECUTE ON FUNCTION ask, leave TO {role}"""
        )
        if closing := statement_to_close(database):
            database.query(closing)
    return login, password


def statement_to_close(database: Database) -> str | None:
    """The SQL that takes from guests what every login has, if they still have any of it."""
    found = database.query(f"{_OPEN_TO_ALL} AND has_function_privilege('public', oid, 'execute') ORDER BY 1")
    ((owner,),) = database.query("SELECT proowner::regrole::text FROM pg_proc WHERE oid = 'leave'::regproc")
    functions = ", ".join(name for (name,) in found)
    grant = f"GRANT EXECUTE ON FUNCTION {functions} TO {owner}"
    return f"{grant}; REVOKE EXECUTE ON FUNCTION {functions} FROM PUBLIC;" if found else None


def remove(database: Database, name: str) -> None:
    """Delete a guest's login. A lock that it holds stays held, since its work may go on."""
    with database.transaction():
        if name not in (known := names(database)):
            raise ConfigError(f'There is no guest "{excerpt(name)}". The guests are: {", ".join(known) or "none"}.')
        role = _quoted(_login(database, name))
        ((place, schema),) = database.query("SELECT quote_ident(current_database()), quote_ident(current_schema())")
        database.query(
            f"""REVOKE ALL ON FUNCTION ask, leave FROM {role}; REVOKE ALL ON SCHEMA {schema} FROM {role};
                REVOKE ALL ON DATABASE {place} FROM {role}; DROP ROLE {role}"""
        )


def names(database: Database) -> list[str]:
    rows = database.query(
        """SELECT substr(rolname, length(current_database()) + 2) FROM pg_proc, aclexplode(proacl), pg_roles
           WHERE pg_proc.oid = 'leave'::regproc AND pg_roles.oid = grantee AND grantee <> proowner ORDER BY 1"""
    )
    return [name for (name,) in rows]


def address(own: str, login: str, password: str) -> str:
    """A host's address with a guest's login. Of its options only `sslmode` stays: the rest are the host's own."""
    found = re.fullmatch(r"(\w+://)(?:[^@/]*@)?([^?]*)\??(.*)", own)
    assert found
    options = [
        option for option in found[3].split("&") if option.partition("=")[0] in ("sslmode", "host", "port", "dbname")
    ]
    return f"{found[1]}{quote(login, safe='')}:{password}@{found[2]}?{'&'.join(options)}".removesuffix("?")


def _login(database: Database, name: str) -> str:
    """All of a server's databases share its logins, so a guest's begins with the name of this one."""
    ((prefix,),) = database.query("SELECT current_database() || '_'")
    room = _LONGEST_LOGIN - len(prefix.encode())
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name) or len(name) > room:
        raise ConfigError(f'"{excerpt(name)}" cannot name a guest. Use up to {room} letters, digits, ".", "_" and "-".')
    return f"{prefix}{name}"


def _quoted(identifier: str) -> str:
    return '"{}"'.format(identifier.replace('"', '""'))
