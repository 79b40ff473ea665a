-- Format 1. Times are milliseconds since 1970, and amounts are tokens or billionths of a currency.
CREATE TABLE accounts (
  name TEXT PRIMARY KEY,
  spent INTEGER NOT NULL,
  held INTEGER NOT NULL,
  dearest INTEGER NOT NULL,
  since INTEGER NOT NULL,
  until INTEGER
) STRICT, WITHOUT ROWID;

CREATE TABLE holds (
  account TEXT NOT NULL,
  id TEXT NOT NULL,
  process TEXT NOT NULL,
  amount INTEGER NOT NULL,
  if_lost INTEGER NOT NULL,
  per_second INTEGER NOT NULL,
  taken_at INTEGER NOT NULL,
  -- NULL once it is written off.
  alive_at INTEGER,
  PRIMARY KEY (account, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX holds_by_age ON holds (alive_at);

CREATE TABLE limits (key TEXT PRIMARY KEY, state TEXT NOT NULL, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE circuits (key TEXT PRIMARY KEY, notice TEXT NOT NULL, until INTEGER NOT NULL) STRICT, WITHOUT ROWID;
