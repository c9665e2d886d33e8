-- Ids are the 16 bytes of a UUID, and times are milliseconds since 1970.
CREATE TABLE tasks (
  id BLOB PRIMARY KEY,
  agent TEXT NOT NULL,
  caller TEXT NOT NULL,
  context TEXT NOT NULL,
  -- 0 submitted, 1 working, 2 input required, 3 auth required; then the final states:
  -- 4 completed, 5 failed, 6 canceled, 7 rejected.
  state INTEGER NOT NULL,
  changed INTEGER NOT NULL,
  skill TEXT,
  header TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX tasks_by_change ON tasks (agent, caller, state, changed, id, skill);
CREATE INDEX tasks_by_context ON tasks (agent, caller, context, id);
CREATE INDEX tasks_unfinished ON tasks (agent, id) WHERE state < 4;

-- So that a list's total does not take a scan.
CREATE TABLE counts (
  agent TEXT NOT NULL,
  caller TEXT NOT NULL,
  state INTEGER NOT NULL,
  tasks INTEGER NOT NULL,
  PRIMARY KEY (agent, caller, state)
) STRICT, WITHOUT ROWID;
CREATE TRIGGER count_new AFTER INSERT ON tasks BEGIN
  INSERT INTO counts VALUES (new.agent, new.caller, new.state, 1) ON CONFLICT DO UPDATE SET tasks = tasks + 1;
END;
CREATE TRIGGER count_moved AFTER UPDATE OF state ON tasks WHEN new.state <> old.state BEGIN
  UPDATE counts SET tasks = tasks - 1 WHERE (agent, caller, state) = (old.agent, old.caller, old.state);
  INSERT INTO counts VALUES (new.agent, new.caller, new.state, 1) ON CONFLICT DO UPDATE SET tasks = tasks + 1;
END;

-- One row for each batch: a JSON array of the events that follow the first `after`.
CREATE TABLE events (
  task BLOB NOT NULL,
  after INTEGER NOT NULL,
  has_status INTEGER NOT NULL,
  -- The digests of the receipts that came with it, end to end.
  receipts BLOB NOT NULL,
  batch TEXT NOT NULL,
  PRIMARY KEY (task, after)
) STRICT;

CREATE TABLE receipts (
  digest BLOB PRIMARY KEY,
  task BLOB NOT NULL,
  event INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE saved_states (
  agent TEXT NOT NULL,
  caller TEXT NOT NULL,
  context TEXT NOT NULL,
  key TEXT NOT NULL,
  through BLOB NOT NULL,
  state TEXT NOT NULL,
  PRIMARY KEY (agent, caller, context, key)
) STRICT;

CREATE TABLE webhooks (
  task BLOB NOT NULL,
  id TEXT NOT NULL,
  next INTEGER,
  config TEXT NOT NULL,
  PRIMARY KEY (task, id)
) STRICT;
CREATE INDEX webhooks_due ON webhooks (task) WHERE next IS NOT NULL;

CREATE TRIGGER forget_task AFTER DELETE ON tasks BEGIN
  UPDATE counts SET tasks = tasks - 1 WHERE (agent, caller, state) = (old.agent, old.caller, old.state);
  DELETE FROM counts WHERE (agent, caller, state, tasks) = (old.agent, old.caller, old.state, 0);
  DELETE FROM events WHERE task = old.id;
  DELETE FROM webhooks WHERE task = old.id;
  DELETE FROM saved_states WHERE (agent, caller, context) = (old.agent, old.caller, old.context)
    AND NOT EXISTS (SELECT 1 FROM tasks WHERE (agent, caller, context) = (old.agent, old.caller, old.context));
END;

-- Model calls and routing decisions.
CREATE TABLE entries (
  number INTEGER PRIMARY KEY,
  agent TEXT NOT NULL,
  log TEXT NOT NULL,
  time INTEGER NOT NULL,
  caller TEXT NOT NULL,
  task BLOB NOT NULL,
  json TEXT NOT NULL
);
