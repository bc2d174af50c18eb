-- Times are milliseconds since the epoch. BYTES stands for the database's binary type.

-- What the pages group by. The id is a hash of the other columns.
CREATE TABLE guard_causes (
    id BIGINT PRIMARY KEY,
    consumer_group TEXT NOT NULL,
    topic TEXT NOT NULL,
    kind TEXT NOT NULL,
    error TEXT NOT NULL,
    latest_reason TEXT NOT NULL,
    latest_at BIGINT NOT NULL
);

CREATE TABLE guard_letters (
    id ROW_ID PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE,
    cause BIGINT NOT NULL,
    failed_at BIGINT NOT NULL,
    state TEXT NOT NULL,
    redrives INTEGER NOT NULL,
    origin_topic TEXT NOT NULL,
    origin_partition INTEGER NOT NULL,
    origin_offset BIGINT NOT NULL,
    resolved_at BIGINT,
    -- For a queued letter: where it goes, and the line of its history that holds a new value.
    way TEXT,
    correction BIGINT,
    -- Why the last replay was refused.
    trouble TEXT,
    key_preview TEXT NOT NULL,
    value_preview TEXT NOT NULL,
    reason TEXT NOT NULL,
    searchable TEXT NOT NULL
);
CREATE INDEX guard_letters_by_cause ON guard_letters (cause, state, failed_at, id);
CREATE INDEX guard_letters_queued
    ON guard_letters (origin_topic, origin_partition, origin_offset, id) WHERE state = 'queued';
CREATE INDEX guard_letters_resolved ON guard_letters (resolved_at) WHERE resolved_at IS NOT NULL;

-- The record of the dead-letter topic, whole. It is never changed.
CREATE TABLE guard_records (
    letter ROW_ID PRIMARY KEY,
    dlt_topic TEXT NOT NULL,
    dlt_partition INTEGER NOT NULL,
    dlt_offset BIGINT NOT NULL,
    dlt_timestamp BIGINT NOT NULL,
    size BIGINT NOT NULL,
    record_key BYTES,
    record_headers TEXT NOT NULL,
    record_value BYTES
);

-- Kept in step with guard_letters, so that no page has to count its rows.
CREATE TABLE guard_tallies (
    cause BIGINT NOT NULL,
    day BIGINT NOT NULL,
    state TEXT NOT NULL,
    letters BIGINT NOT NULL,
    PRIMARY KEY (cause, day, state)
);

CREATE TABLE guard_history (
    letter BIGINT NOT NULL,
    step BIGINT NOT NULL,
    at BIGINT NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    note TEXT NOT NULL,
    -- A correction: the whole value, or with old_part, what takes the place of that part.
    new_value BYTES,
    old_part BYTES,
    PRIMARY KEY (letter, step)
);

-- The last record stored from each partition.
CREATE TABLE guard_positions (
    dlt_topic TEXT NOT NULL,
    dlt_partition INTEGER NOT NULL,
    dlt_offset BIGINT NOT NULL,
    dlt_timestamp BIGINT NOT NULL,
    PRIMARY KEY (dlt_topic, dlt_partition)
);

-- The last letter id, the last step, and the last letter that each webhook has heard of.
CREATE TABLE guard_counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL)
