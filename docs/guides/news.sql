-- A small simulated news site for its guide: June 2025, up to noon on the 30th.
-- A number from 0 to 1 that depends only on `key`, so that every run makes the same rows.
CREATE TEMPORARY MACRO draw_uniform(key) AS (0.5 + CAST('0x' || left(md5(key), 8) AS UINTEGER)) / 2 ** 32;

-- An article every two hours. Articles 1 to 100 are an archive from 2023, which nobody reads.
-- Each section has two topics, and an embedding is its topic's axis plus noise.
CREATE TABLE articles AS
WITH topics AS (
    SELECT
        id AS article_id,
        id % 6 + 1 AS topic,
        ['Football', 'Tennis', 'Markets', 'Housing', 'Space', 'Climate'][topic] AS topic_name
    FROM range(1, 455) AS ids (id)
)

SELECT
    article_id,
    topic_name || ' report ' || article_id AS title,
    ['sport', 'business', 'science'][(topic + 1) // 2] AS section,
    if(article_id <= 100, TIMESTAMP '2023-01-01', TIMESTAMP '2025-06-01')
    + to_hours(2 * if(article_id <= 100, article_id, article_id - 101)) AS published_at,
    CAST([
        CAST(axis = topic AS INTEGER) + 0.2 * draw_uniform(concat_ws(':', 'noise', article_id, axis))
        FOR axis IN range(1, 7)
    ] AS FLOAT[]) AS embedding
FROM topics;

-- Each of 120 readers follows one topic, as reader 4 does space, and seldom reads another.
-- A read comes eight hours after publication, on average.
CREATE TABLE reads AS
SELECT
    readers.reader_id,
    articles.article_id,
    articles.published_at + to_minutes(
        CAST(-480 * ln(draw_uniform(concat_ws(':', 'delay', readers.reader_id, articles.article_id))) AS INTEGER)
    ) AS read_at
FROM range(1, 121) AS readers (reader_id)
CROSS JOIN articles
WHERE
    articles.article_id > 100
    AND draw_uniform(concat_ws(':', 'read', readers.reader_id, articles.article_id))
    < if(readers.reader_id % 6 = articles.article_id % 6, 0.6, 0.02)
    AND read_at < TIMESTAMP '2025-06-30 12:00';
