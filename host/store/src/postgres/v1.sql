-- Ids, times and states are as in the SQLite store. Every write is one statement, so a replica that
-- freezes holds no lock.
CREATE TABLE tasks (
  id bytea PRIMARY KEY,
  agent text NOT NULL,
  caller text NOT NULL,
  context text NOT NULL,
  state smallint NOT NULL,
  changed bigint NOT NULL,
  skill text,
  events bigint NOT NULL,
  bytes bigint NOT NULL,
  header text NOT NULL
);
CREATE INDEX tasks_by_change ON tasks (agent, caller, state, changed, id) INCLUDE (skill);
CREATE INDEX tasks_by_context ON tasks (agent, caller, context, id);
CREATE INDEX tasks_unfinished ON tasks (agent, id) WHERE state < 4;

-- Each caller's tasks by state, and their size. A row stays locked until its transaction is synced,
-- so connections write different slots, and readers add the slots up.
CREATE TABLE counts (
  agent text NOT NULL,
  caller text NOT NULL,
  slot integer NOT NULL,
  tasks bigint[] NOT NULL DEFAULT '[0:7]={0,0,0,0,0,0,0,0}',
  bytes bigint NOT NULL DEFAULT 0,
  PRIMARY KEY (agent, caller, slot)
) WITH (fillfactor = 50);

CREATE VIEW counts_by_state AS
  SELECT agent, caller, state::smallint, sum(tasks[state])::bigint AS tasks
  FROM counts, generate_series(0, 7) AS state
  GROUP BY agent, caller, state HAVING sum(tasks[state]) > 0;

CREATE FUNCTION tally(task tasks, sign integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  own_slot integer := pg_backend_pid() % 32;
BEGIN
  INSERT INTO counts (agent, caller, slot) VALUES (task.agent, task.caller, own_slot) ON CONFLICT DO NOTHING;
  UPDATE counts SET tasks[task.state] = tasks[task.state] + sign, bytes = bytes + sign * task.bytes
    WHERE agent = task.agent AND caller = task.caller AND slot = own_slot;
END $$;

CREATE FUNCTION keep_counts() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  IF tg_op <> 'INSERT' THEN PERFORM tally(old, -1); END IF;
  IF tg_op <> 'DELETE' THEN PERFORM tally(new, 1); END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER keep_counts AFTER INSERT OR UPDATE OR DELETE ON tasks FOR EACH ROW EXECUTE FUNCTION keep_counts();

-- One row for each batch: a JSON array of the events after number `after`, up to number `through`.
CREATE TABLE events (
  task bytea NOT NULL REFERENCES tasks ON DELETE CASCADE,
  after bigint NOT NULL,
  through bigint NOT NULL,
  has_status boolean NOT NULL,
  batch text NOT NULL,
  PRIMARY KEY (task, after)
);

CREATE TABLE receipts (
  digest bytea PRIMARY KEY,
  task bytea NOT NULL REFERENCES tasks ON DELETE CASCADE,
  event bigint NOT NULL
);
CREATE INDEX receipts_by_task ON receipts (task);

CREATE TABLE saved_states (
  agent text NOT NULL,
  caller text NOT NULL,
  context text NOT NULL,
  key text NOT NULL,
  through bytea NOT NULL,
  state bytea NOT NULL,
  PRIMARY KEY (agent, caller, context, key)
);

CREATE TABLE webhooks (
  task bytea NOT NULL REFERENCES tasks ON DELETE CASCADE,
  id bytea NOT NULL,
  next bigint,
  config text NOT NULL,
  PRIMARY KEY (task, id)
);
CREATE INDEX webhooks_due ON webhooks (task) WHERE next IS NOT NULL;

CREATE VIEW unfinished_work AS
  SELECT agent, caller, context FROM tasks WHERE state < 4
  UNION ALL
  SELECT agent, caller, context FROM webhooks JOIN tasks ON tasks.id = task WHERE next IS NOT NULL;

CREATE TABLE replicas (id text PRIMARY KEY, expires timestamptz NOT NULL);

CREATE SEQUENCE fences;
CREATE TABLE leases (
  agent text NOT NULL,
  caller text NOT NULL,
  context text NOT NULL,
  replica text NOT NULL,
  fence bigint NOT NULL,
  PRIMARY KEY (agent, caller, context)
);

-- Whoever placed an order is waiting for it, and is told if it is lost.
CREATE UNLOGGED TABLE orders (
  id bigint PRIMARY KEY DEFAULT nextval('fences'),
  agent text NOT NULL,
  caller text NOT NULL,
  context text NOT NULL,
  placed timestamptz NOT NULL DEFAULT now(),
  -- Null once it is taken.
  body text,
  outcome text
);

CREATE TABLE documents (name text PRIMARY KEY, body text NOT NULL);

-- Gives no row if another live replica has the conversation, or this one does not count as live. It
-- need not be synced: nothing runs under a lease before a synced write that the lease allowed.
CREATE FUNCTION claim(_agent text, _caller text, _context text, _replica text, _held bigint)
RETURNS TABLE (new_fence bigint, has_leftovers boolean) LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM replicas WHERE id = _replica AND expires > now()) THEN RETURN; END IF;
  SET LOCAL synchronous_commit = off;
  INSERT INTO leases VALUES (_agent, _caller, _context, _replica, nextval('fences'))
    ON CONFLICT (agent, caller, context) DO UPDATE
      SET replica = _replica, fence = CASE WHEN (leases.replica, leases.fence) = (_replica, _held) THEN _held ELSE excluded.fence END
      WHERE leases.replica = _replica OR NOT EXISTS (SELECT FROM replicas WHERE id = leases.replica AND expires > now())
    RETURNING fence INTO new_fence;
  IF FOUND THEN
    has_leftovers := new_fence IS DISTINCT FROM _held
      AND EXISTS (SELECT FROM unfinished_work WHERE agent = _agent AND caller = _caller AND context = _context);
    RETURN NEXT;
  END IF;
END $$;

-- False if the lease is lost. A write that timed out can arrive after its own retry, so one that adds
-- nothing is ignored.
CREATE FUNCTION append(
  _id bytea, _agent text, _caller text, _context text, _skill text, _header text, _replica text, _fence bigint,
  _state smallint, _changed bigint, _after bigint, _through bigint, _has_status boolean, _batch text,
  _digests bytea[], _digest_events bigint[], _keys text[], _states bytea[],
  _webhooks bytea[], _nexts bigint[], _configs text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  PERFORM FROM leases
    WHERE agent = _agent AND caller = _caller AND context = _context AND replica = _replica AND fence = _fence FOR SHARE;
  IF NOT FOUND THEN RETURN false; END IF;
  -- After a failover to a standby that lagged, the writer must start again from what is stored.
  IF _after > 0 AND NOT EXISTS (SELECT FROM tasks WHERE id = _id AND events >= _after) THEN RETURN false; END IF;

  -- The constant is about what a task's rows and index entries take besides their text.
  INSERT INTO tasks VALUES (_id, _agent, _caller, _context, _state, _changed, _skill, _through,
      700 + octet_length(_header) + octet_length(_batch), _header)
    ON CONFLICT (id) DO UPDATE
      SET state = _state, changed = _changed, events = _through, bytes = tasks.bytes + octet_length(_batch)
      WHERE tasks.events < _through;
  IF NOT FOUND THEN RETURN true; END IF;

  INSERT INTO events VALUES (_id, _after, _through, _has_status, _batch)
    ON CONFLICT (task, after) DO UPDATE SET through = _through, has_status = _has_status, batch = _batch;
  INSERT INTO receipts SELECT digest, _id, event FROM unnest(_digests, _digest_events) AS new (digest, event)
    ON CONFLICT DO NOTHING;
  FOR at IN 1 .. cardinality(_keys) LOOP
    INSERT INTO saved_states VALUES (_agent, _caller, _context, _keys[at], _id, _states[at])
      ON CONFLICT (agent, caller, context, key) DO UPDATE
        SET through = greatest(saved_states.through, _id), state = excluded.state;
  END LOOP;
  FOR at IN 1 .. cardinality(_webhooks) LOOP
    INSERT INTO webhooks VALUES (_id, _webhooks[at], _nexts[at], _configs[at])
      ON CONFLICT (task, id) DO UPDATE SET next = excluded.next, config = excluded.config;
  END LOOP;
  RETURN true;
END $$;

-- Forgets the tasks that are past their age, and younger ones for as long as there is an excess.
CREATE FUNCTION prune(_made_before bytea, _ended_before bigint, _aged_before bigint, _excess bigint, _limit bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  old tasks;
  forgotten bigint := 0;
BEGIN
  -- One replica at a time.
  IF NOT pg_try_advisory_xact_lock(hashtext('a2a_host.prune')) THEN RETURN 0; END IF;
  DELETE FROM orders WHERE placed < now() - interval '10 minutes';
  DELETE FROM leases WHERE replica IN (SELECT id FROM replicas WHERE expires < now() - interval '1 hour');
  DELETE FROM replicas WHERE expires < now() - interval '1 hour';
  FOR old IN
    SELECT * FROM tasks WHERE id < _made_before AND state >= 4 AND changed < _ended_before
      AND NOT EXISTS (SELECT FROM webhooks WHERE task = tasks.id AND next IS NOT NULL) ORDER BY id LIMIT _limit
  LOOP
    CONTINUE WHEN _excess <= 0 AND old.changed >= _aged_before;
    DELETE FROM tasks WHERE id = old.id;
    DELETE FROM saved_states WHERE agent = old.agent AND caller = old.caller AND context = old.context
      AND NOT EXISTS (SELECT FROM tasks WHERE agent = old.agent AND caller = old.caller AND context = old.context);
    _excess := _excess - old.bytes;
    forgotten := forgotten + 1;
  END LOOP;
  RETURN forgotten;
END $$;

-- Model calls and routing decisions.
CREATE TABLE entries (
  number bigserial PRIMARY KEY,
  agent text NOT NULL,
  log text NOT NULL,
  time bigint NOT NULL,
  caller text NOT NULL,
  task bytea NOT NULL,
  json text NOT NULL
);

-- The ledger's latest writes, so that one that is tried again counts once.
CREATE TABLE batches (id text PRIMARY KEY, time bigint NOT NULL);
CREATE INDEX batches_by_age ON batches (time);
