-- For SQLite and PostgreSQL alike. Each has `entries` in its own file, since they number rows differently.
CREATE INDEX entries_by_log ON entries (agent, log, number);
CREATE INDEX entries_by_caller ON entries (agent, log, caller, number);
CREATE INDEX entries_by_task ON entries (task, agent, log, caller);

-- `span` is an hour or a day, in milliseconds. The empty caller is all of them.
CREATE TABLE rollups (
  agent text NOT NULL,
  caller text NOT NULL,
  span bigint NOT NULL,
  start bigint NOT NULL,
  backend text NOT NULL,
  model text NOT NULL,
  requests bigint NOT NULL,
  failures bigint NOT NULL,
  fallbacks bigint NOT NULL,
  answers bigint NOT NULL,
  micros bigint NOT NULL,
  calls bigint NOT NULL,
  unpriced bigint NOT NULL,
  input bigint NOT NULL,
  output bigint NOT NULL,
  nanodollars bigint NOT NULL,
  PRIMARY KEY (agent, caller, span, start, backend, model)
);
CREATE INDEX rollups_by_age ON rollups (span, start);

CREATE TABLE readings (
  agent text NOT NULL,
  backend text NOT NULL,
  json text NOT NULL,
  PRIMARY KEY (agent, backend)
);

-- What is spent or reserved of each budget.
CREATE TABLE accounts (
  agent text NOT NULL,
  caller text NOT NULL,
  start bigint NOT NULL,
  until bigint NOT NULL,
  nanodollars bigint NOT NULL,
  PRIMARY KEY (agent, caller, start, until)
);
CREATE INDEX accounts_by_age ON accounts (until);
