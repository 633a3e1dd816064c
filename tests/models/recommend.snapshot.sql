-- The macro recommend
SELECT
  *
FROM model.read_shortlist(
  "user",
  n,
  among,
  excluding,
  pinned,
  seen,
  recent,
  boost,
  cap_by,
  cap,
  diversity,
  promote,
  promote_fraction
)
UNION ALL
SELECT
  *
FROM (
  WITH cfsql_request AS MATERIALIZED (
    SELECT
      0 AS request,
      COALESCE(users.user_idx, -1) AS user_idx,
      arguments.*
    FROM (
      SELECT
        model.user_id("user"),
        model.list_size(n),
        model.must_be_seen(seen),
        model.item_list(model.checked_list('pinned', pinned)),
        model.item_list(model.checked_list('recent', recent))
    ) AS arguments(user_id, size, must_be_seen, pinned, recent)
    LEFT JOIN model.users AS users
      ON model.user_key(arguments.user_id) = users.user_id
  ), cfsql_filter AS NOT MATERIALIZED (
    SELECT
      TYPEOF(among) <> '"NULL"' AS has_among,
      model.checked_list('among', among) AS among_ids,
      model.checked_list('excluding', excluding) AS excluded_ids
  ), cfsql_promoted AS NOT MATERIALIZED (
    SELECT
      model.item_key(model.item_id(listed.id)) AS id,
      listed.fraction
    FROM (
      SELECT
        UNNEST(arguments.ids) AS id,
        arguments.fraction
      FROM (
        SELECT
          model.checked_list('promote', promote),
          promote_fraction
      ) AS arguments(ids, fraction)
      WHERE
        NOT arguments.ids IS NULL
    ) AS listed
  ), cfsql_recent AS (
    SELECT
      requests.request,
      UNNEST(requests.recent) AS item_id,
      UNNEST(RANGE(0, LENGTH(requests.recent))) + 1 AS position,
      1e0 AS weight
    FROM cfsql_request AS requests
    WHERE
      NOT requests.recent IS NULL
  ), cfsql_candidates AS (
    SELECT
      *
    FROM model.score_items('cfsql_request', 'cfsql_recent', 'cfsql_filter')
  ), cfsql_ranked AS (
    WITH cfsql_reranked AS (
      SELECT
        *
      FROM model.rerank('cfsql_candidates', n, boost, cap_by, cap, diversity, TRUE, 'cfsql_request', 'cfsql_promoted')
    )
    SELECT
      *
    FROM query_table(
      CASE
        WHEN model.has_reranking(boost, cap_by, cap, diversity)
        THEN 'cfsql_reranked'
        ELSE 'cfsql_candidates'
      END
    )
  )
  SELECT
    request.user_id, /* sql/serving/lists/columns.sql */
    model.item_out(lists.id) AS item_id,
    lists.rank,
    lists.score,
    CASE
      WHEN lists.tier < 0
      THEN 'pinned'
      ELSE list_extract(['auto', 'content', 'popular'], lists.tier)
    END AS method
  FROM (
    /* sql/serving/lists/top_n.sql */
    SELECT
      lists.request,
      lists.sort_key.id AS id,
      lists.rank,
      0e0 - lists.sort_key.minus_score AS score,
      lists.sort_key.tier AS tier,
      lists.is_full
    FROM (
      SELECT
        lists.request,
        UNNEST(lists.sort_keys) AS sort_key,
        UNNEST(GENERATE_SERIES(1, LENGTH(lists.sort_keys))) AS rank,
        LENGTH(lists.sort_keys) = lists.size AS is_full
      FROM (
        /* sql/serving/lists/heaps.sql#with_promotion */
        SELECT
          heaps.request,
          heaps.size,
          CASE
            WHEN TYPEOF(promote) = '"NULL"'
            THEN heaps.top
            ELSE LIST_TRANSFORM(
              LIST_SORT(
                LIST_CONCAT(
                  LIST_TRANSFORM(
                    LIST_FILTER(
                      heaps.top,
                      LAMBDA cfsql_key : list_position(heaps.promoted[:heaps.quota], cfsql_key) IS NULL
                    ),
                    LAMBDA cfsql_key, cfsql_i : (LEAST(cfsql_key.tier, 0), cfsql_i, 0, cfsql_key)
                  ),
                  LIST_TRANSFORM(
                    heaps.promoted[:heaps.quota],
                    LAMBDA cfsql_key, cfsql_j : (
                      LEAST(cfsql_key.tier, 0),
                      LEAST(list_position(heaps.top, cfsql_key), cfsql_j * heaps.size // heaps.quota) - cfsql_j,
                      cfsql_j,
                      cfsql_key
                    )
                  )
                )
              )[:heaps.size],
              LAMBDA cfsql_entry : cfsql_entry[4]
            )
          END AS sort_keys
        FROM (
          SELECT
            ranked.request,
            ranked.size,
            MIN(ranked.sort_key, ranked.size) AS top,
            MIN(ranked.sort_key, ranked.size) FILTER(WHERE
              ranked.id IN (
                SELECT
                  promotion.id
                FROM cfsql_promoted AS promotion
              )) AS promoted,
            model.quota(ranked.size, promote_fraction) AS quota
          FROM (
            SELECT
              ranked.request,
              ranked.size,
              ranked.id, /* sql/serving/lists/heaps.sql#sort_key */
              {'position': ranked.position, 'tier': ranked.tier, 'minus_score': -ranked.score, 'id': ranked.id} AS sort_key
            FROM cfsql_ranked AS ranked
          ) AS ranked
          WHERE
            ranked.size > 0
          GROUP BY
            ranked.request,
            ranked.size
        ) AS heaps
      ) AS lists
    ) AS lists
  ) AS lists
  CROSS JOIN cfsql_request AS request
) AS cfsql_list(cfsql_user_id, cfsql_item_id, cfsql_rank, cfsql_score, cfsql_method)
WHERE
  NOT (
    n + COALESCE(LENGTH(TRY_CAST(excluding AS TEXT[])), 0) <= 100
    AND seen = 'exclude'
    AND TYPEOF(among) = '"NULL"'
    AND COALESCE(CAST(pinned AS TEXT), '[]') = '[]'
    AND COALESCE(CAST(recent AS TEXT), '[]') = '[]'
    AND COALESCE(CAST(promote AS TEXT), '[]') = '[]'
    AND NOT model.has_reranking(boost, cap_by, cap, diversity)
  ) IS TRUE
ORDER BY
  3 ASC;

-- The macro model.eligible_items(filter_table)
/* sql/serving/requests/item_filter.sql#eligible_items */
SELECT
  items.*
FROM (
  SELECT
    items.*
  FROM model.item_rows AS items
  CROSS JOIN query_table(filter_table) AS rules
  WHERE
    NOT rules.has_among
  UNION ALL
  SELECT
    *
  FROM model.item_rows AS items
  WHERE
    items.item_id IN (
      SELECT
        model.item_key(model.item_id(listed.id))
      FROM (
        SELECT
          UNNEST(rules.among_ids) AS id
        FROM query_table(filter_table) AS rules
        WHERE
          rules.has_among
      ) AS listed
    )
) AS items
WHERE
  NOT (
    items.item_id IN (
      SELECT
        model.item_key(model.item_id(listed.id))
      FROM (
        SELECT
          UNNEST(rules.excluded_ids) AS id
        FROM query_table(filter_table) AS rules
        WHERE
          NOT rules.excluded_ids IS NULL
      ) AS listed
    )
  ) IS TRUE;

-- The macro model.read_shortlist(user, n := 10, among := NULL, excluding := NULL, pinned := NULL, seen := 'exclude', recent := NULL, boost := NULL, cap_by := NULL, cap := NULL, diversity := NULL, promote := NULL, promote_fraction := 0.2)
/* sql/serving/lists/shortlist.sql#one_user */
SELECT
  request.user_id,
  model.item_out(items.item_id) AS item_id,
  ROW_NUMBER() OVER (ORDER BY shortlists.rank ASC) AS rank,
  CAST(shortlists.score AS DOUBLE) AS score,
  list_extract(['auto', 'content', 'popular'], shortlists.tier) AS method
FROM (
  SELECT
    model.user_id("user"),
    model.list_size(n),
    model.item_list(model.checked_list('excluding', excluding))
  /* sql/serving/lists/shortlist.sql#is_sufficient */
  WHERE
    (
      n + COALESCE(LENGTH(TRY_CAST(excluding AS TEXT[])), 0) <= 100
      AND seen = 'exclude'
      AND TYPEOF(among) = '"NULL"'
      AND COALESCE(CAST(pinned AS TEXT), '[]') = '[]'
      AND COALESCE(CAST(recent AS TEXT), '[]') = '[]'
      AND COALESCE(CAST(promote AS TEXT), '[]') = '[]'
      AND NOT model.has_reranking(boost, cap_by, cap, diversity)
    ) IS TRUE
) AS request(user_id, size, excluded_ids)
LEFT JOIN model.users AS users
  ON model.user_key(request.user_id) = users.user_id
INNER JOIN model.shortlists AS shortlists
  ON COALESCE(users.user_idx, -1) = shortlists.user_idx
INNER JOIN model.items AS items
  ON shortlists.item_idx = items.item_idx
WHERE
  NOT ARRAY_CONTAINS(request.excluded_ids, model.item_key(items.item_id)) IS TRUE
QUALIFY
  ROW_NUMBER() OVER (ORDER BY shortlists.rank ASC) <= request.size;

-- The macro model.score_items(requests_table, recent_table, filter_table)
/* sql/serving/candidates/score_items.sql */
WITH cfsql_requests AS NOT MATERIALIZED (
  SELECT
    *
  FROM query_table(requests_table)
), cfsql_items AS NOT MATERIALIZED (
  SELECT
    *
  FROM model.eligible_items(filter_table)
), cfsql_history AS MATERIALIZED (
  SELECT
    entries.request,
    entries.item_idx,
    MAX(entries.weight) AS weight,
    MAX(entries.stored_weight) AS stored_weight,
    CAST(SUM(entries.events) AS BIGINT) AS events,
    MAX(entries.last_at) AS last_at,
    BOOL_OR(CAST(entries.seen AS BOOLEAN)) AS seen,
    BOOL_OR(CAST(entries.is_recent AS BOOLEAN)) AS is_recent,
    MIN(entries.steps_back) AS steps_back, /* sql/serving/scores/history.sql#step_columns */
    SUM(entries.frequency) AS frequency, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 0 AND 3
        THEN entries.step_weight * POWER((
          0.3e0
        ), entries.steps_back - 0)
      END
    ) AS als_latest, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 0 AND 24
        THEN entries.step_weight * POWER((
          0.85e0
        ), entries.steps_back - 0)
      END
    ) AS als_lately, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 0 AND 0
        THEN entries.step_weight * POWER(0, entries.steps_back - 0)
      END
    ) AS after_last, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 1 AND 1
        THEN entries.step_weight * POWER(0, entries.steps_back - 1)
      END
    ) AS after_previous, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 2 AND 15
        THEN entries.step_weight * POWER((
          0.75e0
        ), entries.steps_back - 2)
      END
    ) AS after_earlier, /* sql/serving/scores/history.sql#channel */
    SUM(
      CASE
        WHEN entries.steps_back BETWEEN 0 AND 5
        THEN entries.step_weight * POWER((
          0.5e0
        ), entries.steps_back - 0)
      END
    ) AS before_latest
  FROM (
    SELECT
      requests.request,
      ratings.item_idx,
      ratings.weight,
      ratings.weight AS stored_weight,
      ratings.events,
      ratings.last_at,
      ratings.seen,
      FALSE AS is_recent
    FROM cfsql_requests AS requests
    INNER JOIN model.ratings AS ratings
      ON requests.user_idx = ratings.user_idx
    /* sql/serving/scores/history_entries.sql#ratings */
    UNION ALL BY NAME
    /* sql/serving/scores/history_entries.sql#steps */
    SELECT
      steps.*
      REPLACE (steps.steps_back + steps.later_steps AS steps_back, steps.frequency * POWER(0.85e0, steps.later_steps) AS frequency)
    FROM (
      SELECT
        steps.*,
        DENSE_RANK() OVER (PARTITION BY steps.request ORDER BY steps.position DESC) - 1 AS later_steps
      FROM (
        /* sql/serving/scores/history_entries.sql#timeline */
        SELECT
          requests.request,
          timeline.item_idx,
          timeline.weight AS step_weight,
          timeline.steps_back,
          timeline.frequency,
          0 AS position
        FROM cfsql_requests AS requests
        INNER JOIN model.auto_timeline AS timeline
          ON requests.user_idx = timeline.user_idx
        UNION ALL BY NAME
        SELECT
          recent.*,
          SQRT(LEAST(recent.weight, 1)) AS step_weight,
          0 AS steps_back,
          1e0 AS frequency
        FROM (
          /* sql/serving/scores/history_entries.sql#recent */
          SELECT
            recent.request,
            items.item_idx,
            recent.weight,
            1 AS events,
            CAST('2024-03-30 10:59:00' AS TIMESTAMP) AS last_at,
            TRUE AS seen,
            TRUE AS is_recent,
            recent.position
          FROM (
            SELECT
              *
            FROM query_table(recent_table)
          ) AS recent
          INNER JOIN model.items AS items
            ON model.item_key(recent.item_id) = items.item_id
        ) AS recent
      ) AS steps
    ) AS steps
  ) AS entries
  GROUP BY
    entries.request,
    entries.item_idx
), cfsql_sums AS (
  SELECT
    products.request,
    products.item_idx,
    CAST(SUM(COLUMNS(products.*
    EXCLUDE (request, item_idx))) AS REAL)
  FROM (
    SELECT
      users.request,
      items.item_idx,
      CAST(users.weight AS DOUBLE) * items.neighbor_weight AS neighbors,
      CAST(users.after_last AS DOUBLE) * items.successor_weight AS after_last,
      CAST(users.after_previous AS DOUBLE) * items.successor_weight AS after_previous,
      CAST(users.after_earlier AS DOUBLE) * items.successor_weight AS after_earlier,
      CAST(users.before_latest AS DOUBLE) * items.predecessor_weight AS before_latest
    FROM (
      /* sql/algorithms/neighbors/likes.sql */
      SELECT
        history.request,
        history.item_idx AS key,
        SQRT(LEAST(history.weight, 1)) AS weight,
        history.after_last,
        history.after_previous,
        history.after_earlier,
        history.before_latest
      FROM cfsql_history AS history
      WHERE
        history.weight > 0
    ) AS users
    INNER JOIN (
      SELECT
        *
      FROM model.auto_item_links
    ) AS items
      ON users.key = items.key
    /* sql/serving/scores/sparse.sql#products */
    UNION ALL BY NAME
    /* sql/serving/scores/sparse.sql#products */
    SELECT
      users.request,
      items.item_idx,
      CAST(users.weight AS DOUBLE) * items.weight AS content
    FROM (
      WITH cfsql_term_sums AS (
        SELECT
          history.request,
          profiles.term_idx,
          SUM(CAST(history.weight AS DOUBLE) * profiles.weight) AS weight
        FROM cfsql_history AS history
        INNER JOIN model.auto_profiles AS profiles
          ON history.item_idx = profiles.item_idx
        WHERE
          history.weight > 0
        GROUP BY
          history.request,
          profiles.term_idx
      )
      /* sql/algorithms/content/signal.sql#user_profiles */
      SELECT
        sums.request,
        sums.term_idx AS key,
        sums.weight / SQRT(SUM(POWER(sums.weight, 2)) OVER (PARTITION BY sums.request)) AS weight
      FROM cfsql_term_sums AS sums
    ) AS users
    INNER JOIN (
      SELECT
        term_idx AS key,
        *
      FROM model.auto_profiles
    ) AS items
      ON users.key = items.key
  ) AS products
  GROUP BY
    products.request,
    products.item_idx
)
/* sql/serving/candidates/scored.sql#candidates */
SELECT
  scores.request,
  scores.size,
  scores.id,
  CASE
    WHEN NOT scores.pin IS NULL
    THEN scores.pin - 1000000000
    WHEN NOT scores.score IS NULL OR (
      scores.must_be_seen AND NOT FALSE
    )
    THEN 1
    WHEN NOT scores.cold_start_score IS NULL
    THEN 2
    ELSE 3
  END AS tier,
  COALESCE(
    CASE
      WHEN NOT scores.pin IS NULL
      THEN 0
      WHEN scores.must_be_seen
      THEN LN(GREATEST(scores.events, 1)) - 0.5e0 * LN(1 + COALESCE(model.age(scores.last_at), 0) / 30) + 0.25e0 * LN(1 + scores.popularity) + COALESCE(1 + scores.score / (
        1 + ABS(scores.score)
      ), 0)
    END,
    scores.score,
    scores.cold_start_score,
    scores.popularity
  ) AS score,
  0 AS position,
  scores.terms
FROM (
  SELECT
    parts.*,
    CAST(CAST(parts.term_0 + parts.term_1 + parts.term_2 + parts.term_3 + parts.term_4 + parts.term_5 + parts.term_6 + parts.term_7 + parts.term_8 + parts.term_9 AS REAL) AS DOUBLE) AS score,
    [
      parts.term_0,
      parts.term_1,
      parts.term_2,
      parts.term_3,
      parts.term_4,
      parts.term_5,
      parts.term_6,
      parts.term_7,
      parts.term_8,
      parts.term_9
    ] AS terms
  FROM (
    SELECT
      pairs.request,
      pairs.size,
      pairs.must_be_seen,
      pairs.popularity,
      history.seen,
      history.events,
      history.last_at,
      model.item_key(pairs.item_id) AS id,
      pairs.pin,
      NULL AS cold_start_score,
      pairs.prior AS term_0,
      CAST('[1.5, 1.0, 1.0]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(pairs.als, 0) / CAST('[0.0102, 0.0102, 0.0102]' AS DOUBLE[])[pairs.context]
      ) AS term_1,
      CAST('[0.1, 0.5, 0.5]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(pairs.als_latest, 0) / CAST('[0.00322, 0.00322, 0.00322]' AS DOUBLE[])[pairs.context]
      ) AS term_2,
      CAST('[0.2, 0.5, 0.3]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(pairs.als_lately, 0) / CAST('[0.00699, 0.00699, 0.00699]' AS DOUBLE[])[pairs.context]
      ) AS term_3,
      CAST('[1.0, 0.5, 0.7]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.neighbors, 0) / CAST('[0.0357, 0.0357, 0.0357]' AS DOUBLE[])[pairs.context]
      ) AS term_4,
      CAST('[0.2, 0.7, 0.7]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.after_last, 0) / CAST('[0.0352, 0.0352, 0.0352]' AS DOUBLE[])[pairs.context]
      ) AS term_5,
      CAST('[0.1, 0.3, 0.3]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.after_previous, 0) / CAST('[0.0412, 0.0412, 0.0412]' AS DOUBLE[])[pairs.context]
      ) AS term_6,
      CAST('[0.2, 0.3, 0.3]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.after_earlier, 0) / CAST('[0.0203, 0.0203, 0.0203]' AS DOUBLE[])[pairs.context]
      ) AS term_7,
      CAST('[0.1, 0.2, 0.2]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.before_latest, 0) / CAST('[0.009, 0.009, 0.009]' AS DOUBLE[])[pairs.context]
      ) AS term_8,
      CAST('[0.5, 0.5, 0.5]' AS DOUBLE[])[pairs.context] /* sql/serving/scores/terms.sql#weighted */ * LN(
        1 + GREATEST(sums.content, 0) / CAST('[0.126, 0.126, 0.126]' AS DOUBLE[])[pairs.context]
      ) AS term_9
    FROM (
      /* sql/serving/scores/all_pairs.sql#pairs */
      SELECT
        requests.request,
        requests.size,
        requests.must_be_seen,
        contexts.context,
        contexts.history_size,
        list_position(requests.pinned, model.item_key(items.item_id)) AS pin,
        items.*,
        array_inner_product(vectors.als_vector, items.als_factors) AS als,
        array_inner_product(vectors.als_latest_vector, items.als_factors) AS als_latest,
        array_inner_product(vectors.als_lately_vector, items.als_factors) AS als_lately,
        items.priors[contexts.context] AS prior
      FROM cfsql_requests AS requests
      LEFT JOIN (
        /* sql/algorithms/blend/contexts.sql */
        SELECT
          history.request,
          CASE
            WHEN COALESCE(MAX(history.weight), 0) = 0
            THEN NULL
            WHEN NOT BOOL_OR(CAST(history.is_recent AS BOOLEAN))
            THEN 1
            WHEN COUNT(history.stored_weight) > 0
            THEN 2
            ELSE 3
          END AS context,
          COUNT(history.events) AS history_size
        FROM cfsql_history AS history
        GROUP BY
          history.request
      ) AS contexts
        ON requests.request = contexts.request
      LEFT JOIN (
        /* sql/serving/scores/vectors.sql#vectors */
        SELECT
          sums.request, /* sql/serving/scores/vectors.sql#column */
          CAST(ANY_VALUE(sums.vector) FILTER(WHERE
            sums.feature = 'als') AS REAL[4]) AS als_vector, /* sql/serving/scores/vectors.sql#column */
          CAST(ANY_VALUE(sums.vector) FILTER(WHERE
            sums.feature = 'als_latest') AS REAL[4]) AS als_latest_vector, /* sql/serving/scores/vectors.sql#column */
          CAST(ANY_VALUE(sums.vector) FILTER(WHERE
            sums.feature = 'als_lately') AS REAL[4]) AS als_lately_vector
        FROM (
          /* sql/serving/scores/vectors.sql#quantized */
          SELECT
            sums.request,
            sums.feature,
            model.quantize(sums.vector) AS vector
          FROM (
            /* sql/serving/scores/vectors.sql#sums */
            SELECT
              terms.request,
              terms.feature,
              list_reduce(
                ARRAY_AGG(LIST_TRANSFORM(terms.factors, LAMBDA cfsql_x : cfsql_x * terms.weight)),
                LAMBDA cfsql_sum, cfsql_term : LIST_TRANSFORM(cfsql_sum, LAMBDA cfsql_x, cfsql_i : cfsql_x + cfsql_term[cfsql_i])
              ) AS vector
            FROM (
              SELECT
                requests.request,
                'als' AS feature,
                stored.factors,
                1e0 AS weight
              FROM cfsql_requests AS requests
              INNER JOIN model.auto_user_factors AS stored
                ON requests.user_idx = stored.user_idx
              /* sql/serving/scores/vectors.sql#stored_terms */
              UNION ALL BY NAME
              /* sql/serving/scores/vectors.sql#fold_in_terms */
              SELECT
                users.request,
                users.feature,
                fold_in.factors,
                users.weight
              FROM (
                SELECT
                  users.request,
                  users.key,
                  UNNEST(['als', 'als_latest', 'als_lately']) AS feature,
                  UNNEST([users.weight, users.als_latest, users.als_lately]) AS weight
                FROM (
                  /* sql/algorithms/factors/serve/recent_likes.sql */
                  SELECT
                    history.request,
                    history.item_idx AS key,
                    POWER(history.weight, (
                      0.5e0
                    )) - POWER(COALESCE(history.stored_weight, 0), (
                      0.5e0
                    )) AS weight,
                    history.als_latest,
                    history.als_lately
                  FROM cfsql_history AS history
                  WHERE
                    history.is_recent OR TRUE
                ) AS users
              ) AS users
              INNER JOIN model.auto_fold_in AS fold_in
                ON users.key = fold_in.item_idx
              WHERE
                users.weight > 0
            ) AS terms
            GROUP BY
              terms.request,
              terms.feature
          ) AS sums
        ) AS sums
        GROUP BY
          sums.request
      ) AS vectors
        ON requests.request = vectors.request
      CROSS JOIN cfsql_items AS items
    ) AS pairs
    LEFT JOIN cfsql_sums AS sums
      ON pairs.request = sums.request AND pairs.item_idx = sums.item_idx
    LEFT JOIN cfsql_history AS history
      ON pairs.request = history.request AND pairs.item_idx = history.item_idx
  ) AS parts
) AS scores
WHERE
  TRUE
  AND CASE scores.must_be_seen
    WHEN TRUE
    THEN scores.seen AND NOT scores.events IS NULL
    WHEN FALSE
    THEN NOT scores.seen IS TRUE
    ELSE TRUE
  END;
