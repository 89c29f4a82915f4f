"""Where rows come from: run folders, tables, and other tools' result files."""
