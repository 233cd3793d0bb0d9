"""The store's tables, as a list of migrations. Each database counts those that it has applied.

A supervisor that started before an upgrade goes on writing to the newer store. So a migration only adds, a new column
has a default, and a released migration never changes. An older onelane does not see a new column, so whatever
restricts a job belongs in its plan, where an unknown field keeps it from running.
"""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            command TEXT NOT NULL, title TEXT NOT NULL, verb TEXT NOT NULL, project TEXT, target TEXT, change INTEGER,
            requester TEXT NOT NULL, schedule TEXT, lane TEXT,
            state TEXT NOT NULL, reason TEXT, explanation TEXT NOT NULL,
            stage INTEGER NOT NULL, step INTEGER NOT NULL, turn INTEGER NOT NULL, queued INTEGER NOT NULL,
            created_at REAL NOT NULL, ready_at REAL NOT NULL, started_at REAL, ended_at REAL,
            cancelled_by TEXT, retried_as INTEGER, blocker TEXT, session TEXT, question TEXT, approvals TEXT NOT NULL,
            plan TEXT NOT NULL, progress TEXT NOT NULL
        )""",
        "CREATE INDEX jobs_by_state ON jobs (state, lane)",
        "CREATE INDEX jobs_by_project ON jobs (project)",
        "CREATE INDEX jobs_by_title ON jobs (title, state)",
        "CREATE INDEX jobs_by_schedule ON jobs (schedule) WHERE schedule IS NOT NULL",
        "CREATE INDEX jobs_by_change ON jobs (change) WHERE change IS NOT NULL",
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            key TEXT NOT NULL UNIQUE, job INTEGER, created_at REAL NOT NULL, ts TEXT, phase TEXT,
            revision INTEGER NOT NULL, settled INTEGER NOT NULL, spent TEXT NOT NULL,
            address TEXT NOT NULL, topic TEXT NOT NULL
        )""",
        "CREATE INDEX messages_owed ON messages (settled) WHERE settled = 0",
        "CREATE INDEX messages_by_job ON messages (job) WHERE job IS NOT NULL",
        """CREATE TABLE deploys (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            project TEXT NOT NULL, target TEXT NOT NULL, "commit" TEXT NOT NULL, job INTEGER NOT NULL,
            branch TEXT NOT NULL, state TEXT NOT NULL, url TEXT, rolled_back_from TEXT, at REAL NOT NULL
        )""",
        "CREATE INDEX deploys_by_target ON deploys (project, target)",
        """CREATE TABLE freezes (
            project TEXT PRIMARY KEY, reason TEXT NOT NULL, "by" TEXT NOT NULL, binds_owner INTEGER NOT NULL,
            since REAL NOT NULL, until REAL, reminded_at REAL NOT NULL
        )""",
        """CREATE TABLE schedules (
            name TEXT PRIMARY KEY, timing TEXT NOT NULL, paused INTEGER NOT NULL, slot REAL NOT NULL
        )""",
        """CREATE TABLE changes (
            id INTEGER PRIMARY KEY, project TEXT NOT NULL, title TEXT NOT NULL, state TEXT NOT NULL,
            touched_at REAL NOT NULL, upstream TEXT NOT NULL, base TEXT, shown_by INTEGER,
            conversation TEXT, resume TEXT NOT NULL, setback TEXT, "commit" TEXT
        )""",
        "CREATE INDEX changes_by_state ON changes (state)",
    ),
    (
        "ALTER TABLE deploys ADD COLUMN folder TEXT",
        "ALTER TABLE changes ADD COLUMN branch TEXT",
        "ALTER TABLE changes ADD COLUMN pull_request INTEGER",
        "ALTER TABLE changes ADD COLUMN proposed_by INTEGER",
        "ALTER TABLE deploys ADD COLUMN ref TEXT",
        "ALTER TABLE deploys ADD COLUMN subject TEXT",
        "ALTER TABLE deploys ADD COLUMN preview_of INTEGER",
        "CREATE TABLE held_files (key TEXT PRIMARY KEY, files TEXT NOT NULL, at REAL NOT NULL)",
        "ALTER TABLE jobs ADD COLUMN arrival INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jobs ADD COLUMN run_by TEXT",
        "ALTER TABLE jobs ADD COLUMN host TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX jobs_by_arrival ON jobs (arrival)",
        "ALTER TABLE jobs ADD COLUMN deferral TEXT",
        "CREATE INDEX jobs_deferred ON jobs (run_by, ready_at) WHERE state = 'deferred'",
        "CREATE INDEX jobs_active ON jobs (id) WHERE state IN ('waiting', 'running', 'asking')",
        """CREATE INDEX jobs_stirring ON jobs (id) WHERE state IN ('waiting', 'running', 'asking')
            AND (state != 'waiting' OR queued = 0 OR blocker IS NULL)""",
        "CREATE INDEX jobs_of_changes ON jobs (state) WHERE change IS NOT NULL",
        """CREATE TABLE watches (
            scope TEXT PRIMARY KEY, branch TEXT, settled TEXT, tried_by INTEGER, outside_paths INTEGER NOT NULL,
            job INTEGER, hold TEXT, faulty_since REAL
        )""",
    ),
)
