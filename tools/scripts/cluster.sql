-- The peak bytes of every process of a cluster, for each device, highest first. Run it where the
-- folder mempool-traces is:
--
--     duckdb < cluster.sql
--
-- A trace with stretches in summary lacks events, so its peaks are left NULL.

CREATE VIEW events AS
SELECT *, row_number() OVER () AS position
FROM read_ndjson('mempool-traces/**/*.jsonl', filename = true, columns = {
    ev: 'VARCHAR', host: 'VARCHAR', pid: 'INTEGER', role: 'VARCHAR', rank: 'INTEGER',
    dev: 'INTEGER', mem: 'VARCHAR', size: 'BIGINT'
});

WITH totals AS (
    SELECT filename, dev,
        sum(CASE ev WHEN 'acquire' THEN size WHEN 'release' THEN -size END) OVER so_far AS held,
        sum(CASE ev WHEN 'alloc' THEN size WHEN 'free' THEN -size END) OVER so_far AS live,
        sum(CASE ev WHEN 'tensor_alloc' THEN size WHEN 'tensor_free' THEN -size END)
            OVER so_far AS tensors
    FROM events
    WHERE mem = 'device' AND filename NOT IN (SELECT filename FROM events WHERE ev = 'gap')
    WINDOW so_far AS (PARTITION BY filename, dev ORDER BY position ROWS UNBOUNDED PRECEDING)
)
SELECT host, pid, role, rank, totals.dev,
    max(held) AS peak_held, max(live) AS peak_live, max(tensors) AS peak_tensors
FROM events AS process LEFT JOIN totals USING (filename)
WHERE process.ev = 'start'
GROUP BY filename, host, pid, role, rank, totals.dev
ORDER BY peak_held DESC, host, pid;
