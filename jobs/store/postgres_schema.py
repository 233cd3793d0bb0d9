"""What only PostgreSQL has, by the number of the migration in `schema.py` that it follows. The same rules hold."""

from onelane.jobs.store import places

POSTGRES_ONLY: dict[int, tuple[str, ...]] = {
    1: (
        "CREATE TABLE store_version (version INTEGER NOT NULL)",
        "INSERT INTO store_version VALUES (0)",
        # Each commit leaves one, by which a writer that heard no answer can learn whether it was made.
        "CREATE TABLE receipts (id uuid PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())",
        "CREATE FUNCTION json_extract(text, text) RETURNS text IMMUTABLE RETURN $1::json ->> substr($2, 3)",
    ),
    2: (
        # Its arguments are a channel and, if the wake-up is not for all who listen, the column that says for whom.
        """CREATE FUNCTION wake() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_notify(TG_ARGV[0], CASE WHEN TG_NARGS > 1 THEN to_jsonb(NEW) ->> TG_ARGV[1] END);
            RETURN NULL;
        END $$""",
        # A job's start is no news to the runner that has handed it over.
        """CREATE TRIGGER wake AFTER INSERT OR UPDATE OF state ON jobs
            FOR EACH ROW WHEN (NEW.state != 'running') EXECUTE FUNCTION wake('jobs', 'host')""",
        "CREATE TABLE renumberings (at REAL NOT NULL)",
        "CREATE TABLE parcels (job INTEGER, path TEXT, content bytea NOT NULL, PRIMARY KEY (job, path))",
        """CREATE TABLE hosts (
            name TEXT PRIMARY KEY, home TEXT NOT NULL, heard_at REAL NOT NULL, machine TEXT NOT NULL DEFAULT '',
            version TEXT, format INTEGER, names TEXT, digest TEXT, config TEXT, fault TEXT,
            queues TEXT NOT NULL DEFAULT '{}', slack INTEGER NOT NULL DEFAULT 0, serving INTEGER NOT NULL DEFAULT 0
        )""",
        """CREATE TRIGGER wake AFTER INSERT OR UPDATE OF revision ON messages
            FOR EACH ROW EXECUTE FUNCTION wake('messages')""",
        "CREATE TRIGGER wake AFTER INSERT OR UPDATE OF digest ON hosts FOR EACH ROW EXECUTE FUNCTION wake('hosts')",
        "CREATE TABLE leader (host TEXT NOT NULL, holder TEXT NOT NULL, until REAL NOT NULL, lapses REAL[] NOT NULL)",
        "INSERT INTO leader VALUES ('', '', 0, '{}')",
        # An answer can be a whole log, which belongs in no backup.
        """CREATE UNLOGGED TABLE reads (
            id TEXT PRIMARY KEY, host TEXT NOT NULL, request TEXT NOT NULL, asked_at REAL NOT NULL, answer TEXT
        )""",
        "CREATE TRIGGER wake AFTER INSERT ON reads FOR EACH ROW EXECUTE FUNCTION wake('reads', 'host')",
        *places.SCHEMA,
    ),
}
