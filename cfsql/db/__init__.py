"""Infrastructure: SQL templates, DuckDB connections and workspaces, files and threads."""
