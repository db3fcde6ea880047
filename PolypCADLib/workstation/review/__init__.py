"""The reader's last word: decisions, corrections, the report and reader studies."""
