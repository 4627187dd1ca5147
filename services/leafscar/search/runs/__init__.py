"""Runs. A search goes through these in one direction:

    starter    checks the request, and stages the run's first event in a journal
    workers    gives the journal a lease and a task, or a place in the queue
    driver     takes the harness's steps, and stages their events in the journal
    journal    holds the run's state, and has the ledger commit what is staged
    feed       tells whoever watches on this replica of each commit
    delivery   watches, and hands events and results to the caller

`steering` is the starter's twin for a run that has begun. `conversations` links a follow-up to the runs before it, and
`answering` records what an app made of a run.
"""
