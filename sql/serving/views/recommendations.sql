-- Each user's top 100. A filter on user_id reaches the scan of users, so that only their lists are
-- read or computed. One row for each user and rank.
SELECT lists.request AS user_id, {{ serving/lists/columns.sql }} FROM ($lists) AS lists
