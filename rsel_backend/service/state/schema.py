"""The store's tables.

Only the backend writes checkpoints, statuses and rounds, so each is one JSON value. Data that commands also write has
columns. Column names are part of the stored format: `doubt` is an error probability, and `decoy` marks a honeypot.
"""

FORMAT_VERSION = 3

FORMAT_2 = (
    """CREATE TABLE projects (
        key TEXT PRIMARY KEY, id INTEGER NOT NULL, checkpoint TEXT, status TEXT,
        backend_url TEXT, sampling TEXT, model_version TEXT,
        replaced INTEGER NOT NULL DEFAULT 0, revision INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE TABLE rounds (project TEXT, number INTEGER, round TEXT NOT NULL, PRIMARY KEY (project, number))",
    "CREATE TABLE copies (project TEXT, annotation INTEGER, PRIMARY KEY (project, annotation))",
    "CREATE TABLE dismissed (project TEXT, task INTEGER, label TEXT NOT NULL, PRIMARY KEY (project, task))",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE audits (
        project TEXT, number INTEGER, state TEXT NOT NULL, at TEXT NOT NULL, round INTEGER NOT NULL,
        n_frozen INTEGER NOT NULL, excluded TEXT NOT NULL, attempts_known INTEGER NOT NULL, unused INTEGER NOT NULL,
        PRIMARY KEY (project, number)
    )""",
    "CREATE TABLE frozen (project TEXT, audit INTEGER, frozen TEXT NOT NULL, PRIMARY KEY (project, audit))",
    """CREATE TABLE samples (
        project TEXT, audit INTEGER, task INTEGER, rank INTEGER NOT NULL, prelabel TEXT NOT NULL,
        image INTEGER NOT NULL, hidden_at TEXT, vouched INTEGER, PRIMARY KEY (project, audit, task)
    )""",
    """CREATE TABLE attempts (
        id INTEGER PRIMARY KEY, project TEXT NOT NULL, audit INTEGER NOT NULL, at TEXT NOT NULL,
        precision REAL NOT NULL, level REAL NOT NULL, outcome TEXT NOT NULL, n_certified INTEGER NOT NULL,
        n_wrong INTEGER NOT NULL, n_unanswered INTEGER NOT NULL, classes TEXT NOT NULL
    )""",
    """CREATE TABLE accepted (
        project TEXT, task INTEGER, audit INTEGER NOT NULL, label TEXT NOT NULL, image INTEGER NOT NULL,
        confidence REAL NOT NULL, withdrawn INTEGER NOT NULL, PRIMARY KEY (project, task)
    )""",
    """CREATE TABLE plans (
        project TEXT PRIMARY KEY, accuracy REAL NOT NULL, level REAL NOT NULL, each_class INTEGER NOT NULL,
        writes INTEGER NOT NULL
    )""",
    """CREATE TABLE terms (
        project TEXT, audit INTEGER, precision REAL, level REAL, each_class INTEGER NOT NULL, size INTEGER NOT NULL,
        turn INTEGER, n_labels INTEGER, most_wrong INTEGER, PRIMARY KEY (project, audit)
    )""",
    """CREATE TABLE draws (
        project TEXT, audit INTEGER, task INTEGER, time REAL NOT NULL, rate REAL NOT NULL, doubt REAL NOT NULL,
        PRIMARY KEY (project, audit, task)
    )""",
    """CREATE TABLE sheets (
        id TEXT PRIMARY KEY, project TEXT NOT NULL, person INTEGER NOT NULL, reader TEXT NOT NULL, at REAL NOT NULL,
        confirmed INTEGER NOT NULL, revision INTEGER NOT NULL, written INTEGER NOT NULL
    )""",
    """CREATE TABLE slots (
        sheet TEXT, task INTEGER, image INTEGER NOT NULL, shown TEXT, doubt REAL NOT NULL, n_votes INTEGER NOT NULL,
        decoy INTEGER NOT NULL, verdict TEXT, PRIMARY KEY (sheet, task)
    )""",
)
# A new store runs both lists, and one of format 2 runs only this one.
SINCE_FORMAT_2 = (
    """CREATE TABLE looks (
        project TEXT, task INTEGER, image INTEGER NOT NULL, after INTEGER NOT NULL, PRIMARY KEY (project, task)
    )""",
    "ALTER TABLE attempts ADD COLUMN basis TEXT",
    "ALTER TABLE terms ADD COLUMN extends INTEGER",
    "ALTER TABLE terms ADD COLUMN scope TEXT",
    "CREATE TABLE hidden (project TEXT, task INTEGER, at TEXT NOT NULL, PRIMARY KEY (project, task))",
    """CREATE TABLE reopened (
        project TEXT, task INTEGER, overlap INTEGER NOT NULL, project_overlap INTEGER NOT NULL,
        PRIMARY KEY (project, task)
    )""",
    "CREATE TABLE skipped (project TEXT, task INTEGER, PRIMARY KEY (project, task))",
)
