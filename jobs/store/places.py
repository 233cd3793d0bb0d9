"""The places table, by which a machine joins the queue of a lock that another keeps. Only PostgreSQL has it.

A place goes waiting → offered → held → left. Its asker takes an offer and leaves, and the lock's keeper does the rest.
Each change is one statement that is safe to repeat, so none waits for the store's write lock.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from onelane.jobs.model import Freeze
from onelane.jobs.store.database import Database, placeholders
from onelane.jobs.store.hosts import NOW
from onelane.locking.place import Place

State = Literal["waiting", "offered", "held", "left"]

# What the keeper writes can be worked out again from its proxies, so it does not wait for the server's disk.
_UNSYNCED = "SET LOCAL synchronous_commit = off"
# An evicted holder learns of that by its row, which is removed by its age. So that age begins with the eviction.
_LEFT_NOW = f"state = 'left', heard_at = {NOW}"

SCHEMA = (
    f"""CREATE TABLE places (
        id TEXT PRIMARY KEY, number bigint GENERATED ALWAYS AS IDENTITY, state TEXT NOT NULL,
        key TEXT NOT NULL DEFAULT '', keeper TEXT NOT NULL DEFAULT '', label TEXT NOT NULL DEFAULT '',
        login name NOT NULL DEFAULT session_user, host TEXT, job INTEGER, heard_at REAL NOT NULL DEFAULT {NOW},
        blocker TEXT, next_after TEXT, must_stop boolean NOT NULL DEFAULT false, evicted_by TEXT
    )""",
    "CREATE UNIQUE INDEX places_held ON places (key) WHERE state = 'held'",
    "CREATE INDEX places_by_keeper ON places (keeper) WHERE state <> 'left'",
    "CREATE INDEX places_by_job ON places (job) WHERE state <> 'left'",
    "CREATE INDEX places_next ON places (next_after) WHERE state = 'waiting'",
    # A place that is left passes the lock on by itself if the keeper has said who is next, which halves a hand-off.
    """CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.state = 'left' THEN
            UPDATE places SET state = 'offered' WHERE next_after = NEW.id AND state = 'waiting';
        END IF;
        IF NEW.state = 'offered' THEN
            PERFORM pg_notify('offers', NEW.id);
        ELSIF NEW.state <> 'left' OR NOT FOUND THEN
            PERFORM pg_notify('places', NEW.keeper);
        END IF;
        RETURN NULL;
    END $$""",
    "CREATE TRIGGER pass_on AFTER INSERT OR UPDATE OF state ON places FOR EACH ROW EXECUTE FUNCTION pass_on()",
    # Whoever ends a running job's turn leaves its places in the same transaction: its supervisor, recovery or a person.
    # A waiting job's are left by its own host alone. Its wait ends by the clock, and after a restore it may be at work.
    """CREATE FUNCTION leave_with_turn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE places SET state = 'left' WHERE job = NEW.id AND state <> 'left';
        RETURN NULL;
    END $$""",
    """CREATE TRIGGER leave_places AFTER UPDATE OF state ON jobs
        FOR EACH ROW WHEN (OLD.state = 'running' AND NEW.state <> 'running') EXECUTE FUNCTION leave_with_turn()""",
    # `ask` and `leave` run with the owner's rights, so a guest's temporary table must never stand in for a real one.
    "SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true)",
    f"""CREATE FUNCTION ask(_id text, _wish text, _key text, _label text, _machine text, _host text, _job bigint)
    RETURNS TABLE (answer text, kept_by text, detail text)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
    DECLARE
        guest boolean := NOT pg_has_role(session_user, current_user, 'member');
        place places;
    BEGIN
        SELECT * INTO place FROM places WHERE id = _id FOR UPDATE;
        IF _id !~ '^[0-9a-f]{{16}}$' OR (guest AND place.login <> session_user) THEN
            RAISE 'That place belongs to another login';
        END IF;
        IF _wish <> 'take' THEN {_UNSYNCED}; END IF;
        UPDATE places SET heard_at = {NOW} WHERE id = _id AND state <> 'left';
        IF _wish = 'hold' OR place.state IN ('held', 'left') THEN
            answer := CASE WHEN place.must_stop OR place.evicted_by IS NOT NULL THEN 'evicted' ELSE place.state END;
            RETURN NEXT;
            RETURN;
        END IF;

        SELECT name INTO kept_by FROM hosts WHERE jsonb_exists(names::jsonb -> 'locks', _key);
        IF place.id IS NOT NULL THEN
            answer := CASE
                WHEN place.keeper IS DISTINCT FROM kept_by THEN 'left'
                WHEN place.state = 'offered' AND _wish = 'take'
                    AND NOT EXISTS (SELECT FROM places WHERE key = place.key AND state = 'held') THEN 'held'
                ELSE place.state END;
            detail := place.blocker;
            IF answer = 'held' THEN
                SELECT json_agg(freezes) INTO detail FROM freezes WHERE split_part(project, ' ', 1) = place.key;
            END IF;
            UPDATE places SET state = answer WHERE id = _id AND state <> answer;
        ELSIF kept_by IS NOT NULL THEN
            answer := 'waiting';
            IF guest THEN
                _machine := substr(session_user, length(current_database()) + 2);
                _host := NULL;
                _job := NULL;
            END IF;
            INSERT INTO places (id, state, key, keeper, label, host, job)
            VALUES (_id, answer, _key, kept_by, left(_machine || ': ' || _label, 200), _host, _job);
        ELSE
            answer := 'unkept';
            SELECT string_agg(name_kept, ', ' ORDER BY name_kept) INTO detail
            FROM hosts, jsonb_array_elements_text(names::jsonb -> 'locks') AS name_kept;
        END IF;
        RETURN NEXT;
    END $$""",
    # It adds the row if a restore has lost it, since the keeper frees a lock only for a row that says so.
    """CREATE FUNCTION leave(_id text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$ BEGIN
        INSERT INTO places (id, state) VALUES (left(_id, 16), 'left') ON CONFLICT (id) DO UPDATE SET state = 'left'
        WHERE places.state <> 'left'
            AND (places.login = session_user OR pg_has_role(session_user, current_user, 'member'))
            AND NOT EXISTS (SELECT FROM jobs WHERE jobs.id = places.job AND jobs.state = 'running');
    END $$""",
    "REVOKE ALL ON FUNCTION ask, leave FROM PUBLIC",
)


class Row(NamedTuple):
    id: str
    state: State
    key: str
    label: str
    job: int | None
    next_after: str | None
    evicted_by: str | None
    silent_for: float  # by the database's clock


class Answer(NamedTuple):
    """What an asker learns."""

    state: State | Literal["evicted", "unkept"] | None  # None for a holder whose row is missing
    keeper: str | None
    detail: str | None  # by the state: who is in the way, the project's freezes, or the locks that are kept

    @property
    def blocker(self) -> Place | None:
        if self.state != "waiting" or not self.detail:
            return None
        fields = msgspec.json.decode(self.detail)
        return Place(**{name: fields[name] for name in Place._fields if name in fields})

    @property
    def freezes(self) -> list[Freeze]:
        """When a project's lock has just been taken: its freezes, with those that have run out."""
        rows = msgspec.json.decode(self.detail) if self.state == "held" and self.detail else []
        return [msgspec.convert(row | {"by": msgspec.json.decode(row["by"])}, Freeze, strict=False) for row in rows]


_COLUMNS = ", ".join(Row._fields).replace("silent_for", f"{NOW} - heard_at")


class Places:
    """A guest's login can use only `ask` and `leave`."""

    def __init__(self, database: Database) -> None:
        self._query = database.query

    def ask(self, place: Place, wish: Literal["wait", "take", "hold"], machine: str = "", host: str = "") -> Answer:
        """Be heard from. To `wait` also joins the queue, and to `take` also accepts an offer."""
        values = [place.id, wish, place.key, place.label, machine, host or None, place.job]
        return Answer(*self._query(f"SELECT * FROM ask({placeholders(values)})", values)[0])

    def leave(self, place: str) -> None:
        """Leave a place whose work has stopped. That of a running job stays until its turn is ended."""
        self._query("SELECT leave(?)", [place])

    def kept_by(self, keeper: str, proxied: Sequence[str]) -> list[Row]:
        """A keeper's places that are not left, and those that it has proxies for, in order of arrival."""
        matching = f"(keeper = ? AND state <> 'left') OR id IN ({placeholders(proxied)})"
        return self._select(matching, keeper, *proxied)

    def holder(self, key: str) -> Row | None:
        return next(iter(self._select("key = ? AND state = 'held'", key)), None)

    def get(self, place: str) -> Row | None:
        return next(iter(self._select("id = ?", place)), None)

    def offer(self, place: str) -> None:
        self._query(f"{_UNSYNCED}; UPDATE places SET state = 'offered' WHERE id = ? AND state = 'waiting'", [place])

    def offer_after(self, place: str, holder: str) -> None:
        """Have a place offered as soon as this holder leaves."""
        self._query(f"{_UNSYNCED}; UPDATE places SET next_after = ? WHERE id = ?", [holder, place])

    def set_blocker(self, key: str, blocker: Place) -> None:
        sql = "UPDATE places SET blocker = ?1 WHERE key = ?2 AND state = 'waiting' AND blocker IS DISTINCT FROM ?1"
        self._query(f"{_UNSYNCED}; {sql}", [msgspec.json.encode(blocker._asdict()).decode(), key])

    def drop(self, place: str, silent_for: float) -> None:
        """Take a silent asker out of the queue, unless it has begun its work."""
        silent = f"state IN ('waiting', 'offered') AND heard_at < {NOW} - ?"
        self._query(f"UPDATE places SET state = 'left' WHERE id = ? AND {silent}", [place, silent_for])

    def ask_to_stop(self, place: str) -> None:
        self._query("UPDATE places SET must_stop = true WHERE id = ?", [place])

    def evict(self, place: str, by: str) -> None:
        """Leave a place on the word of a person that its work has stopped."""
        sql = f"""INSERT INTO places (id, state, evicted_by) VALUES (?1, 'left', ?2)
                  ON CONFLICT (id) DO UPDATE SET {_LEFT_NOW}, evicted_by = ?2 WHERE places.state <> 'left'"""
        self._query(sql, [place, by])

    def leave_all_of(self, host: str, by: str) -> None:
        evicted = "evicted_by = CASE WHEN state = 'held' THEN ? END"
        self._query(f"UPDATE places SET {_LEFT_NOW}, {evicted} WHERE host = ? AND state <> 'left'", [by, host])

    def remove_old(self, silent_for: float) -> None:
        self._query(f"DELETE FROM places WHERE state = 'left' AND heard_at < {NOW} - ?", [silent_for])

    def _select(self, matching: str, *values: object) -> list[Row]:
        rows = self._query(f"SELECT {_COLUMNS} FROM places WHERE {matching} ORDER BY number", values)
        return [Row(*row) for row in rows]
