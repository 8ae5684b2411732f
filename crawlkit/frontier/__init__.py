"""Where requests wait: in memory, in a job folder (SQLite), or in Redis."""
