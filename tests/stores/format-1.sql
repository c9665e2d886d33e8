--
-- PostgreSQL database dump
--

\restrict EUbYrmhMauGialyAYW40afg0V2HAshPgiHpaAeoXGSLkERD6dZ4ozZdh5eqvauh

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'SQL_ASCII';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: a2a_host; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA a2a_host;


--
-- Name: append(bytea, text, text, text, text, text, text, bigint, smallint, bigint, bigint, bigint, boolean, text, bytea[], bigint[], text[], bytea[], bytea[], bigint[], text[]); Type: FUNCTION; Schema: a2a_host; Owner: -
--

CREATE FUNCTION a2a_host.append(_id bytea, _agent text, _caller text, _context text, _skill text, _header text, _replica text, _fence bigint, _state smallint, _changed bigint, _after bigint, _through bigint, _has_status boolean, _batch text, _digests bytea[], _digest_events bigint[], _keys text[], _states bytea[], _webhooks bytea[], _nexts bigint[], _configs text[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: claim(text, text, text, text, bigint); Type: FUNCTION; Schema: a2a_host; Owner: -
--

CREATE FUNCTION a2a_host.claim(_agent text, _caller text, _context text, _replica text, _held bigint) RETURNS TABLE(new_fence bigint, has_leftovers boolean)
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: keep_counts(); Type: FUNCTION; Schema: a2a_host; Owner: -
--

CREATE FUNCTION a2a_host.keep_counts() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'a2a_host'
    AS $$
BEGIN
  IF tg_op <> 'INSERT' THEN PERFORM tally(old, -1); END IF;
  IF tg_op <> 'DELETE' THEN PERFORM tally(new, 1); END IF;
  RETURN NULL;
END $$;


--
-- Name: prune(bytea, bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: a2a_host; Owner: -
--

CREATE FUNCTION a2a_host.prune(_made_before bytea, _ended_before bigint, _aged_before bigint, _excess bigint, _limit bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: tasks; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.tasks (
    id bytea NOT NULL,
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


--
-- Name: tally(a2a_host.tasks, integer); Type: FUNCTION; Schema: a2a_host; Owner: -
--

CREATE FUNCTION a2a_host.tally(task a2a_host.tasks, sign integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
  own_slot integer := pg_backend_pid() % 32;
BEGIN
  INSERT INTO counts (agent, caller, slot) VALUES (task.agent, task.caller, own_slot) ON CONFLICT DO NOTHING;
  UPDATE counts SET tasks[task.state] = tasks[task.state] + sign, bytes = bytes + sign * task.bytes
    WHERE agent = task.agent AND caller = task.caller AND slot = own_slot;
END $$;


--
-- Name: accounts; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.accounts (
    agent text NOT NULL,
    caller text NOT NULL,
    start bigint NOT NULL,
    until bigint NOT NULL,
    nanodollars bigint NOT NULL
);


--
-- Name: batches; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.batches (
    id text NOT NULL,
    "time" bigint NOT NULL
);


--
-- Name: counts; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.counts (
    agent text NOT NULL,
    caller text NOT NULL,
    slot integer NOT NULL,
    tasks bigint[] DEFAULT '[0:7]={0,0,0,0,0,0,0,0}'::bigint[] NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='50');


--
-- Name: counts_by_state; Type: VIEW; Schema: a2a_host; Owner: -
--

CREATE VIEW a2a_host.counts_by_state AS
 SELECT counts.agent,
    counts.caller,
    (state.state)::smallint AS state,
    (sum(counts.tasks[state.state]))::bigint AS tasks
   FROM a2a_host.counts,
    generate_series(0, 7) state(state)
  GROUP BY counts.agent, counts.caller, state.state
 HAVING (sum(counts.tasks[state.state]) > (0)::numeric);


--
-- Name: documents; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.documents (
    name text NOT NULL,
    body text NOT NULL
);


--
-- Name: entries; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.entries (
    number bigint NOT NULL,
    agent text NOT NULL,
    log text NOT NULL,
    "time" bigint NOT NULL,
    caller text NOT NULL,
    task bytea NOT NULL,
    json text NOT NULL
);


--
-- Name: entries_number_seq; Type: SEQUENCE; Schema: a2a_host; Owner: -
--

CREATE SEQUENCE a2a_host.entries_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: entries_number_seq; Type: SEQUENCE OWNED BY; Schema: a2a_host; Owner: -
--

ALTER SEQUENCE a2a_host.entries_number_seq OWNED BY a2a_host.entries.number;


--
-- Name: events; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.events (
    task bytea NOT NULL,
    after bigint NOT NULL,
    through bigint NOT NULL,
    has_status boolean NOT NULL,
    batch text NOT NULL
);


--
-- Name: fences; Type: SEQUENCE; Schema: a2a_host; Owner: -
--

CREATE SEQUENCE a2a_host.fences
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: format; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.format (
    version integer
);


--
-- Name: leases; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.leases (
    agent text NOT NULL,
    caller text NOT NULL,
    context text NOT NULL,
    replica text NOT NULL,
    fence bigint NOT NULL
);


--
-- Name: orders; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE UNLOGGED TABLE a2a_host.orders (
    id bigint DEFAULT nextval('a2a_host.fences'::regclass) NOT NULL,
    agent text NOT NULL,
    caller text NOT NULL,
    context text NOT NULL,
    placed timestamp with time zone DEFAULT now() NOT NULL,
    body text,
    outcome text
);


--
-- Name: readings; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.readings (
    agent text NOT NULL,
    backend text NOT NULL,
    json text NOT NULL
);


--
-- Name: receipts; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.receipts (
    digest bytea NOT NULL,
    task bytea NOT NULL,
    event bigint NOT NULL
);


--
-- Name: replicas; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.replicas (
    id text NOT NULL,
    expires timestamp with time zone NOT NULL
);


--
-- Name: rollups; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.rollups (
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
    nanodollars bigint NOT NULL
);


--
-- Name: saved_states; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.saved_states (
    agent text NOT NULL,
    caller text NOT NULL,
    context text NOT NULL,
    key text NOT NULL,
    through bytea NOT NULL,
    state bytea NOT NULL
);


--
-- Name: webhooks; Type: TABLE; Schema: a2a_host; Owner: -
--

CREATE TABLE a2a_host.webhooks (
    task bytea NOT NULL,
    id bytea NOT NULL,
    next bigint,
    config text NOT NULL
);


--
-- Name: unfinished_work; Type: VIEW; Schema: a2a_host; Owner: -
--

CREATE VIEW a2a_host.unfinished_work AS
 SELECT tasks.agent,
    tasks.caller,
    tasks.context
   FROM a2a_host.tasks
  WHERE (tasks.state < 4)
UNION ALL
 SELECT tasks.agent,
    tasks.caller,
    tasks.context
   FROM (a2a_host.webhooks
     JOIN a2a_host.tasks ON ((tasks.id = webhooks.task)))
  WHERE (webhooks.next IS NOT NULL);


--
-- Name: entries number; Type: DEFAULT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.entries ALTER COLUMN number SET DEFAULT nextval('a2a_host.entries_number_seq'::regclass);


--
-- Data for Name: accounts; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.accounts (agent, caller, start, until, nanodollars) FROM stdin;
\.


--
-- Data for Name: batches; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.batches (id, "time") FROM stdin;
01a2e14f-c992-7602-9120-bc9de7c80d05	1799076432274
01a2e14f-cac7-7746-8592-d739d1bf8921	1799076432583
01a2e14f-cc3c-715d-b640-0356ebe12dd0	1799076432956
01a2e14f-ccc8-7761-bc41-c062fffe5041	1799076433096
\.


--
-- Data for Name: counts; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.counts (agent, caller, slot, tasks, bytes) FROM stdin;
agent	caller	29	[0:7]={0,0,0,0,1,1,0,0}	3850
agent	caller	30	[0:7]={0,2,0,0,0,0,1,0}	3589
agent	caller	1	[0:7]={0,-2,1,0,1,0,0,1}	2247
agent	caller	16	[0:7]={0,0,0,0,1,0,0,0}	3217
\.


--
-- Data for Name: documents; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.documents (name, body) FROM stdin;
\.


--
-- Data for Name: entries; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.entries (number, agent, log, "time", caller, task, json) FROM stdin;
1	agent	calls	1799076432022	caller	\\x01a2e14fb7da762aa6fca48747c5250a	{"backend":"scripted","cacheReadTokens":0,"cacheWriteTokens":0,"cost":0.0026,"inputTokens":1000,"model":"gpt-4o","outputTokens":10,"reasoningTokens":0}
\.


--
-- Data for Name: events; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.events (task, after, through, has_status, batch) FROM stdin;
\\x01a2e14fb7da762aa6fca48747c5250a	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076427739},"received":{"id":"0fbc0d05-9b2e-4110-81e9-5588843d7441","role":"user","parts":[{"content":{"data":{"steps":[{"progress":"thinking"},{"trace":{"content":"hm","kind":"thinking"}},{"text":"Grüße, "},{"text":"世界"},{"artifact":{"last":true,"name":"notes","text":"a note"}},{"usage":{"input":1000,"model":"gpt-4o","output":10}},{"save":"saved state"}]}}}]}}},{"status":{"status":{"state":"working","time":1799076427739}}}]
\\x01a2e14fb7da762aa6fca48747c5250a	2	4	t	[{"status":{"status":{"state":"working","time":1799076427847,"message":{"id":"01a2e14f-b847-711f-9bf4-447b853bfe6c","role":"agent","parts":[{"content":{"text":"thinking"}}]}}}},{"artifact":{"artifact":{"id":"trace.thinking-01a2e14f-b920-772f-9656-1d4a0c17dca9","name":"trace.thinking","parts":[{"content":{"data":{"agent_id":"a2a-host","agent_name":"a2a-host","backend":"scripted","content":"hm","kind":"thinking","trace_id":"kept"}},"media_type":"application/json"}],"metadata":{"timestamp":"2027-01-04T15:27:07.870Z","traceType":"trace.thinking"},"extensions":["urn:x-a2a:trace:v1"]},"append":false,"last":true}}]
\\x01a2e14fb7da762aa6fca48747c5250a	4	7	f	[{"text":{"text":"Grüße, ","append":false,"last":false}},{"text":{"text":"世界","append":true,"last":false}},{"artifact":{"artifact":{"id":"01a2e14f-b92e-75b1-b935-aed1b53565d5","name":"notes","parts":[{"content":{"text":"a note"}}]},"append":false,"last":true}}]
\\x01a2e14fb7da762aa6fca48747c5250a	7	9	t	[{"text":{"text":"","append":true,"last":true}},{"status":{"status":{"state":"completed","time":1799076432022},"metadata":{"x-usage":{"cacheReadTokens":0,"cacheWriteTokens":0,"cost":0.0026,"durationMs":4283,"inputTokens":1000,"llmCalls":1,"model":"gpt-4o","outputTokens":10,"reasoningTokens":0}}}}]
\\x01a2e14fc92274278d385fc13321477a	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076432162},"received":{"id":"04ecf4cd-c79a-48b2-ad29-2a5ec713422e","role":"user","parts":[{"content":{"text":"text"}},{"content":{"raw":"AAEC/w=="},"media_type":"image/png","filename":"a.png"},{"content":{"url":"https://example.com/a.pdf"},"media_type":"application/pdf"},{"content":{"data":{"nested":{"number":1.5}}}}],"metadata":{"key":[1,null]}}}},{"status":{"status":{"state":"working","time":1799076432162}}}]
\\x01a2e14fc92274278d385fc13321477a	2	4	t	[{"text":{"text":"text","append":false,"last":true}},{"status":{"status":{"state":"completed","time":1799076432195}}}]
\\x01a2e14fc981727a8f4f879b1c438c49	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076432257},"received":{"id":"6fd33329-4609-4b37-aa3c-b1461b3f7cdf","role":"user","parts":[{"content":{"data":{"steps":[{"text":"so far"},{"fail":{"kind":"rate-limit","message":"no"}}]}}}]}}},{"status":{"status":{"state":"working","time":1799076432258}}}]
\\x01a2e14fc981727a8f4f879b1c438c49	2	4	t	[{"text":{"text":"so far","append":false,"last":true}},{"status":{"status":{"state":"failed","time":1799076432317,"message":{"id":"01a2e14f-c9bd-76ef-90a2-3f1451d637d9","role":"agent","parts":[{"content":{"text":"no"}}]}},"metadata":{"code":"rate_limit"}}}]
\\x01a2e14fca137126bb2611de9d21a911	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076432404},"received":{"id":"436ccf2c-c140-4741-9220-3c938b38caed","role":"user","parts":[{"content":{"data":{"steps":[{"text":"so far"},{"fail":{"kind":"rejected","message":"no"}}]}}}]}}},{"status":{"status":{"state":"working","time":1799076432404}}}]
\\x01a2e14fca137126bb2611de9d21a911	2	4	t	[{"text":{"text":"so far","append":false,"last":true}},{"status":{"status":{"state":"rejected","time":1799076432443,"message":{"id":"01a2e14f-ca3b-71b5-a39f-dcdb1381b295","role":"agent","parts":[{"content":{"text":"no"}}]}},"metadata":{"code":"rejected"}}}]
\\x01a2e14fcaa27081b7663618c79833f8	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076432547},"received":{"id":"b5f99290-d048-47f9-9caf-1038e97a38a6","role":"user","parts":[{"content":{"data":{"steps":[{"text":"begun"},{"sleepMs":600000}]}}}]}}},{"status":{"status":{"state":"working","time":1799076432547}}}]
\\x01a2e14fcaa27081b7663618c79833f8	2	3	f	[{"text":{"text":"begun","append":false,"last":false}}]
\\x01a2e14fcaa27081b7663618c79833f8	3	5	t	[{"text":{"text":"","append":true,"last":true}},{"status":{"status":{"state":"canceled","time":1799076432702}}}]
\\x01a2e14fcc3d7663b28b4d7d0a06d574	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076432957},"received":{"id":"219debe3-bde3-460b-9c36-460a6c3f44e6","role":"user","parts":[{"content":{"data":{"steps":[{"ask":{"input":{"path":"a"},"kind":"permission","tool":"go-on"}}]}}}]}}},{"status":{"status":{"state":"working","time":1799076432957}}}]
\\x01a2e14fcc3d7663b28b4d7d0a06d574	2	3	t	[{"status":{"status":{"state":"input_required","time":1799076433018,"message":{"id":"01a2e14f-cc7a-7698-a890-a37caaa1601d","role":"agent","parts":[{"content":{"text":"Allow go-on with this input?\\n{\\n  \\"path\\": \\"a\\"\\n}\\nReply \\"yes\\" to allow it. Anything else refuses, and is passed on as the reason."}},{"content":{"data":{"version":1,"interactionId":"01a2e14f-cc74-75fb-bde7-1072460e2a7d","interaction":{"kind":"permission","tool":"go-on","input":{"path":"a"}}}}}]}}}}]
\\x01a2e14fd16071228e081f9dcc2414e1	0	2	t	[{"status":{"status":{"state":"submitted","time":1799076434272},"received":{"id":"d78f1fd5-e03b-448f-a6dc-2db51148cccb","role":"user","parts":[{"content":{"data":{"calls":{}}}}],"metadata":{"skill":"cost-analysis"}}}},{"status":{"status":{"state":"working","time":1799076434272}}}]
\\x01a2e14fd16071228e081f9dcc2414e1	2	6	t	[{"text":{"text":"No provider is configured. To add one, put this in a file and start the host with `a2a-host serve --config FILE`:\\n\\n{\\n  \\"backends\\": { \\"main\\": { \\"plugin\\": \\"model\\", \\"config\\": { \\"api\\": \\"openai\\", \\"model\\": \\"gpt-4o-mini\\" } } },\\n  \\"skills\\": { \\"smart-routing\\": {}, \\"quota-management\\": {}, \\"provider-discovery\\": {}, \\"cost-analysis\\": {}, \\"health-report\\": {}, \\"list-capabilities\\": {} }\\n}\\n\\nIt reads its key from OPENAI_API_KEY. For a local server, add \\"baseUrl\\" beside \\"model\\".\\n\\n**Spend of caller since 2026-12-05T15:00:00.000Z: $0.0026.**\\n\\nRequests: 6. Tokens: 1010. Fallbacks: 0.\\n\\n| Provider | Requests | Tokens | Cost |\\n|---|---|---|---|\\n| scripted | 6 | 1010 | $0.0026 |","append":false,"last":false}},{"artifact":{"artifact":{"id":"01a2e14f-d1e2-7456-acba-114d7716fe01","name":"report","parts":[{"content":{"data":{"budget":null,"caller":"caller","calls":[{"caller":"caller","id":1,"record":{"backend":"scripted","cacheReadTokens":0,"cacheWriteTokens":0,"cost":0.0026,"inputTokens":1000,"model":"gpt-4o","outputTokens":10,"reasoningTokens":0},"taskId":"01a2e14f-b7da-762a-a6fc-a48747c5250a","time":"2027-01-04T15:27:12.022Z"}],"knownCost":0.0026,"modelCosts":[{"cost":0.0026,"id":"gpt-4o","requests":6,"tokens":1010}],"providerCosts":[{"cost":0.0026,"id":"scripted","requests":6,"tokens":1010}],"range":"30d","savings":[],"since":"2026-12-05T15:00:00.000Z","totalCost":0.0026,"totalRequests":6,"totals":[{"backend":"scripted","calls":1,"failures":2,"fallbacks":0,"inputTokens":1000,"knownCostUsd":0.0026,"model":"gpt-4o","outputTokens":10,"requests":6,"unpriced":0}],"unpricedCalls":0}}}]},"append":false,"last":true}},{"text":{"text":"","append":true,"last":true}},{"status":{"status":{"state":"completed","time":1799076434409},"metadata":{"knownCost":0.0026,"modelCosts":[{"cost":0.0026,"id":"gpt-4o","requests":6,"tokens":1010}],"providerCosts":[{"cost":0.0026,"id":"scripted","requests":6,"tokens":1010}],"range":"30d","savings":[],"totalCost":0.0026,"totalRequests":6,"unpricedCalls":0}}}]
\.


--
-- Data for Name: format; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.format (version) FROM stdin;
1
\.


--
-- Data for Name: leases; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.leases (agent, caller, context, replica, fence) FROM stdin;
\.


--
-- Data for Name: orders; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.orders (id, agent, caller, context, placed, body, outcome) FROM stdin;
\.


--
-- Data for Name: readings; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.readings (agent, backend, json) FROM stdin;
agent	scripted	{"breaker":{"failures":1,"times_opened":1,"open":{"until":1799076435317,"cooling":true,"doublings":0}},"requests":6,"failures":2,"last_success":1799076432195809,"has_failed_since":true,"last_failure":{"time":"2027-01-04T15:27:12.442Z","code":"rejected","message":"no"},"model":"gpt-4o","samples":[[1799076432022,4192533],[1799076432195,1703]],"minutes":[[0,0],[0,0],[29984607,2],[0,0],[0,0]],"limits":[],"used":{"window":[0,0],"requests":0,"tokens":0}}
\.


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.receipts (digest, task, event) FROM stdin;
\\x5f88f8d9162ef860f74aa621cd5749d0	\\x01a2e14fb7da762aa6fca48747c5250a	1
\\x1122605c5145eb2e2feccefe24469870	\\x01a2e14fc92274278d385fc13321477a	1
\\x581084bdc038a1cbe39770ba809c9c72	\\x01a2e14fc981727a8f4f879b1c438c49	1
\\x8b266d28e772ec7896b694356cf9877b	\\x01a2e14fca137126bb2611de9d21a911	1
\\x30d70b1add9ea5eac0a00a0525e19ad0	\\x01a2e14fcaa27081b7663618c79833f8	1
\\xfb9ce336e09f88b4052f04608430feba	\\x01a2e14fcc3d7663b28b4d7d0a06d574	1
\\x2717ec314933eed9ed126ecf7008742f	\\x01a2e14fd16071228e081f9dcc2414e1	1
\.


--
-- Data for Name: replicas; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.replicas (id, expires) FROM stdin;
\.


--
-- Data for Name: rollups; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.rollups (agent, caller, span, start, backend, model, requests, failures, fallbacks, answers, micros, calls, unpriced, input, output, nanodollars) FROM stdin;
agent		3600000	1799074800000	scripted	gpt-4o	6	2	0	2	4194236	1	0	1000	10	2600000
agent	caller	3600000	1799074800000	scripted	gpt-4o	6	2	0	2	4194236	1	0	1000	10	2600000
agent		86400000	1799020800000	scripted	gpt-4o	6	2	0	2	4194236	1	0	1000	10	2600000
agent	caller	86400000	1799020800000	scripted	gpt-4o	6	2	0	2	4194236	1	0	1000	10	2600000
\.


--
-- Data for Name: saved_states; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.saved_states (agent, caller, context, key, through, state) FROM stdin;
agent	caller	kept	scripted/scripted	\\x01a2e14fb7da762aa6fca48747c5250a	\\x7361766564207374617465
\.


--
-- Data for Name: tasks; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.tasks (id, agent, caller, context, state, changed, skill, events, bytes, header) FROM stdin;
\\x01a2e14fb7da762aa6fca48747c5250a	agent	caller	kept	4	1799076432022	\N	9	2486	{"id":"01a2e14f-b7da-762a-a6fc-a48747c5250a","agent":"agent","caller":"caller","context_id":"kept","backend":"scripted"}
\\x01a2e14fc92274278d385fc13321477a	agent	caller	adc71658-342f-a355-0d4a-5c79cbdf5391	4	1799076432195	\N	4	1437	{"id":"01a2e14f-c922-7427-8d38-5fc13321477a","agent":"agent","caller":"caller","context_id":"adc71658-342f-a355-0d4a-5c79cbdf5391","backend":"scripted"}
\\x01a2e14fc981727a8f4f879b1c438c49	agent	caller	8f24c059-757e-00b1-4de3-66bec4eeaca4	5	1799076432317	\N	4	1416	{"id":"01a2e14f-c981-727a-8f4f-879b1c438c49","agent":"agent","caller":"caller","context_id":"8f24c059-757e-00b1-4de3-66bec4eeaca4","backend":"scripted"}
\\x01a2e14fca137126bb2611de9d21a911	agent	caller	095c693f-b45d-b874-cd5b-914eabbba35e	7	1799076432443	\N	4	1414	{"id":"01a2e14f-ca13-7126-bb26-11de9d21a911","agent":"agent","caller":"caller","context_id":"095c693f-b45d-b874-cd5b-914eabbba35e","backend":"scripted"}
\\x01a2e14fcaa27081b7663618c79833f8	agent	caller	2833fb45-d2e1-5d60-f0d6-17a5e4189df3	6	1799076432702	\N	5	1298	{"id":"01a2e14f-caa2-7081-b766-3618c79833f8","agent":"agent","caller":"caller","context_id":"2833fb45-d2e1-5d60-f0d6-17a5e4189df3","backend":"scripted"}
\\x01a2e14fcc3d7663b28b4d7d0a06d574	agent	caller	56bc5ee5-6a2e-9bf8-ff02-f0a70461b150	2	1799076433018	\N	3	1635	{"id":"01a2e14f-cc3d-7663-b28b-4d7d0a06d574","agent":"agent","caller":"caller","context_id":"56bc5ee5-6a2e-9bf8-ff02-f0a70461b150","backend":"scripted"}
\\x01a2e14fd16071228e081f9dcc2414e1	agent	caller	aa4a4401-d9c4-3a25-5fb0-8749c86d9ffb	4	1799076434409	cost-analysis	6	3217	{"id":"01a2e14f-d160-7122-8e08-1f9dcc2414e1","agent":"agent","caller":"caller","context_id":"aa4a4401-d9c4-3a25-5fb0-8749c86d9ffb","backend":"cost-analysis","skill":"cost-analysis"}
\.


--
-- Data for Name: webhooks; Type: TABLE DATA; Schema: a2a_host; Owner: -
--

COPY a2a_host.webhooks (task, id, next, config) FROM stdin;
\\x01a2e14fcaa27081b7663618c79833f8	\\x686f6f6b	\N	{"id":"hook","url":"http://127.0.0.1:9/","token":"token","auth":null,"format":"1.0"}
\.


--
-- Name: entries_number_seq; Type: SEQUENCE SET; Schema: a2a_host; Owner: -
--

SELECT pg_catalog.setval('a2a_host.entries_number_seq', 1, true);


--
-- Name: fences; Type: SEQUENCE SET; Schema: a2a_host; Owner: -
--

SELECT pg_catalog.setval('a2a_host.fences', 10, true);


--
-- Name: accounts accounts_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (agent, caller, start, until);


--
-- Name: batches batches_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);


--
-- Name: counts counts_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (agent, caller, slot);


--
-- Name: documents documents_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.documents
    ADD CONSTRAINT documents_pkey PRIMARY KEY (name);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (number);


--
-- Name: events events_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (task, after);


--
-- Name: leases leases_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (agent, caller, context);


--
-- Name: orders orders_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);


--
-- Name: readings readings_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.readings
    ADD CONSTRAINT readings_pkey PRIMARY KEY (agent, backend);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (digest);


--
-- Name: replicas replicas_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.replicas
    ADD CONSTRAINT replicas_pkey PRIMARY KEY (id);


--
-- Name: rollups rollups_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.rollups
    ADD CONSTRAINT rollups_pkey PRIMARY KEY (agent, caller, span, start, backend, model);


--
-- Name: saved_states saved_states_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.saved_states
    ADD CONSTRAINT saved_states_pkey PRIMARY KEY (agent, caller, context, key);


--
-- Name: tasks tasks_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);


--
-- Name: webhooks webhooks_pkey; Type: CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.webhooks
    ADD CONSTRAINT webhooks_pkey PRIMARY KEY (task, id);


--
-- Name: accounts_by_age; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX accounts_by_age ON a2a_host.accounts USING btree (until);


--
-- Name: batches_by_age; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX batches_by_age ON a2a_host.batches USING btree ("time");


--
-- Name: entries_by_caller; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX entries_by_caller ON a2a_host.entries USING btree (agent, log, caller, number);


--
-- Name: entries_by_log; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX entries_by_log ON a2a_host.entries USING btree (agent, log, number);


--
-- Name: entries_by_task; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX entries_by_task ON a2a_host.entries USING btree (task, agent, log, caller);


--
-- Name: receipts_by_task; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX receipts_by_task ON a2a_host.receipts USING btree (task);


--
-- Name: rollups_by_age; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX rollups_by_age ON a2a_host.rollups USING btree (span, start);


--
-- Name: tasks_by_change; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX tasks_by_change ON a2a_host.tasks USING btree (agent, caller, state, changed, id) INCLUDE (skill);


--
-- Name: tasks_by_context; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX tasks_by_context ON a2a_host.tasks USING btree (agent, caller, context, id);


--
-- Name: tasks_unfinished; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX tasks_unfinished ON a2a_host.tasks USING btree (agent, id) WHERE (state < 4);


--
-- Name: webhooks_due; Type: INDEX; Schema: a2a_host; Owner: -
--

CREATE INDEX webhooks_due ON a2a_host.webhooks USING btree (task) WHERE (next IS NOT NULL);


--
-- Name: tasks keep_counts; Type: TRIGGER; Schema: a2a_host; Owner: -
--

CREATE TRIGGER keep_counts AFTER INSERT OR DELETE OR UPDATE ON a2a_host.tasks FOR EACH ROW EXECUTE FUNCTION a2a_host.keep_counts();


--
-- Name: events events_task_fkey; Type: FK CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.events
    ADD CONSTRAINT events_task_fkey FOREIGN KEY (task) REFERENCES a2a_host.tasks(id) ON DELETE CASCADE;


--
-- Name: receipts receipts_task_fkey; Type: FK CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.receipts
    ADD CONSTRAINT receipts_task_fkey FOREIGN KEY (task) REFERENCES a2a_host.tasks(id) ON DELETE CASCADE;


--
-- Name: webhooks webhooks_task_fkey; Type: FK CONSTRAINT; Schema: a2a_host; Owner: -
--

ALTER TABLE ONLY a2a_host.webhooks
    ADD CONSTRAINT webhooks_task_fkey FOREIGN KEY (task) REFERENCES a2a_host.tasks(id) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict EUbYrmhMauGialyAYW40afg0V2HAshPgiHpaAeoXGSLkERD6dZ4ozZdh5eqvauh

