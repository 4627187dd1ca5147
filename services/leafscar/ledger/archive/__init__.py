"""The archive: runs that ended long ago, as Parquet files in a folder or a bucket.

A segment is the runs of one day, or some of them, each with the answers and ratings that it had by then.

    reading   gives `stored`, `log` and `scan` the archived events, as if Postgres had them
    moving    writes a segment, reads it back, and only then takes its events out of Postgres
    files     reads and writes Parquet. It alone, with `tables`, imports pyarrow, which is slow to load
    tables    the typed tables that other engines query

Erasure does not wait for the archive: `reading` leaves out what was erased, until a purge rewrites the file.
"""
