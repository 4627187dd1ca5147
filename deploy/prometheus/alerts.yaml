# Metrics that come from the database are the same on every replica, so rules take their `max`.
# docs/observability.md says what to do about each alert.
groups:
  - name: leafscar-pruning
    rules:
      - alert: LeafscarSuspectPrunesHigh
        expr: |
          max by (policy) (increase(leafscar_suspect_prunes_total[1h]))
            / (max by (policy) (increase(leafscar_chunks_pruned_total[1h])) >= 100) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the last hour's prunes look wrong.
      - alert: LeafscarPruneAccuracyLow
        expr: |
          max by (policy) (leafscar_prune_accuracy) < 0.85
            and sum by (policy) (max by (policy, verdict) (leafscar_prunes_judged)) >= 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reviewers found evidence in over 15% of sampled prunes.
      - alert: LeafscarBudgetRejectionsHigh
        expr: |
          sum by (policy) (rate(leafscar_budget_rejections_total[30m]))
            / sum by (policy) (rate(leafscar_tool_calls_total[30m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of tool calls meet a full context.
      - alert: LeafscarUnusableOutputsHigh
        expr: |
          sum by (policy) (rate(leafscar_model_outputs_total{quality="unusable"}[30m]))
            / sum by (policy) (rate(leafscar_model_outputs_total[30m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the model's outputs cannot be used.

  - name: leafscar-service
    rules:
      - alert: LeafscarSealerHalted
        expr: max(leafscar_sealer_halted) > 0
        labels: {severity: critical}
        annotations:
          summary: The sealer refuses to sign. Run `leafscar audit verify`.
      - alert: LeafscarVerificationFailed
        expr: max(leafscar_verification_failed) > 0
        labels: {severity: critical}
        annotations:
          summary: The ledger does not verify. Run `leafscar audit verify`.
      - alert: LeafscarVerificationLate
        expr: max(leafscar_verification_late_seconds) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: No replica is verifying the ledger.
      - alert: LeafscarCheckpointStoreAway
        expr: max(leafscar_checkpoint_store_away) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No checkpoint can be published, so new events are unprotected.
      - alert: LeafscarStampsFailing
        expr: max(leafscar_stamps_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The time-stamping authority gives no usable stamp.
      - alert: LeafscarDown
        expr: absent(leafscar_database_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is up and able to read the database.
      - alert: LeafscarRunsFailing
        expr: |
          sum(rate(leafscar_runs_ended_total{state="failed"}[10m]))
            / sum(rate(leafscar_runs_ended_total[10m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of runs fail.
      - alert: LeafscarSealerBehind
        expr: max(leafscar_sealer_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events have waited over a minute for a log position.
      - alert: LeafscarIndexBehind
        expr: max(leafscar_index_lag_events) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: OpenSearch has not caught up for half an hour.
      - alert: LeafscarUnhealthy
        expr: max(leafscar_failing_checks) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A health check has failed for ten minutes. Run `leafscar doctor`.
      - alert: LeafscarQueueBacklog
        expr: max(leafscar_queue_depth) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs have been waiting for a worker for ten minutes.
