"""Turn tables and the result files of other tools into rows that can be analysed."""
