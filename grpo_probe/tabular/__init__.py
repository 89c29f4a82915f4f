"""Open a file that holds a table, whoever saved it, as named columns."""
