"""Backtests, which run recorded searches again under another set-up.

    register   draws the sample, and keeps each backtest's events
    runner     goes through the sample, at a pace that spares live searches
    tests      says whether one search can be repeated, and repeats it
    reports    describes a backtest, shows its worst cases, and works its figures out again

The figures' rules are in `leafscar.record.backtests`.
"""
