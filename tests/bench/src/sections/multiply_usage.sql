-- Turns each model call in a stopped host's store into 10,000: five in each of the last 2,000 hours.
BEGIN;
CREATE TEMP TABLE hours AS
  WITH RECURSIVE counted (ago) AS (SELECT 1999 UNION ALL SELECT ago - 1 FROM counted WHERE ago > 0)
  SELECT ago * 3600000 AS ms FROM counted;
CREATE TEMP TABLE calls AS SELECT * FROM entries WHERE log = 'calls';
CREATE TEMP TABLE sums AS SELECT * FROM rollups WHERE span = 3600000;
DELETE FROM entries;
DELETE FROM rollups;

INSERT INTO entries
  SELECT NULL, agent, log, time - ms, caller, CAST(printf('%016d', time - ms) AS blob), json
  FROM hours CROSS JOIN calls CROSS JOIN (VALUES (1), (2), (3), (4), (5));
INSERT INTO rollups
  SELECT agent, caller, column1, (start - ms) / column1 * column1 AS began, backend, model,
    5 * sum(requests), 5 * sum(failures), 5 * sum(fallbacks), 5 * sum(answers), 5 * sum(micros),
    5 * sum(calls), 5 * sum(unpriced), 5 * sum(input), 5 * sum(output), 5 * sum(nanodollars)
  FROM hours, sums, (VALUES (3600000), (86400000))
  GROUP BY began, column1, agent, caller, backend, model;
COMMIT;
