"""Users' files: cells (`formats`, `table`), their values (`values`), and variables (`reading`)."""
