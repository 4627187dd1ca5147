# promtool test rules alerts_test.yaml
# In each case the first hour is healthy and the second is not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'leafscar_chunks_pruned_total{policy="context-1", instance="a"}', values: 0+10x120}
      - {series: 'leafscar_chunks_pruned_total{policy="context-1", instance="b"}', values: 0+10x120}
      - {series: 'leafscar_suspect_prunes_total{policy="context-1", instance="a"}', values: 0+1x59 60+6x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarSuspectPrunesHigh, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarSuspectPrunesHigh
        exp_alerts:
          - exp_labels: {severity: warning, policy: context-1}
            exp_annotations:
              summary: Over a quarter of the last hour's prunes look wrong.

  - interval: 1m
    input_series:
      - {series: 'leafscar_prune_accuracy{policy="context-1"}', values: 0.7x120}
      - {series: 'leafscar_prunes_judged{policy="context-1", verdict="right"}', values: 7x59 70x60}
      - {series: 'leafscar_prunes_judged{policy="context-1", verdict="wrong"}', values: 3x59 30x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarPruneAccuracyLow, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarPruneAccuracyLow
        exp_alerts:
          - exp_labels: {severity: warning, policy: context-1}
            exp_annotations:
              summary: Reviewers found evidence in over 15% of sampled prunes.

  - interval: 1m
    input_series:
      - {series: 'leafscar_tool_calls_total{policy="context-1"}', values: 0+100x120}
      - {series: 'leafscar_budget_rejections_total{policy="context-1"}', values: 0+1x59 60+30x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarBudgetRejectionsHigh, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarBudgetRejectionsHigh
        exp_alerts:
          - exp_labels: {severity: warning, policy: context-1}
            exp_annotations:
              summary: Over 10% of tool calls meet a full context.

  - interval: 1m
    input_series:
      - {series: 'leafscar_model_outputs_total{policy="context-1", quality="clean"}', values: 0+100x120}
      - {series: 'leafscar_model_outputs_total{policy="context-1", quality="unusable"}', values: 0+3x59 180+30x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarUnusableOutputsHigh, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarUnusableOutputsHigh
        exp_alerts:
          - exp_labels: {severity: warning, policy: context-1}
            exp_annotations:
              summary: Over 10% of the model's outputs cannot be used.

  - interval: 1m
    input_series:
      - {series: 'leafscar_sealer_halted', values: 0x59 1x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarSealerHalted, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarSealerHalted
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The sealer refuses to sign. Run `leafscar audit verify`.

  - interval: 1m
    input_series:
      - {series: 'leafscar_database_up{instance="a"}', values: 0x120}
      - {series: 'leafscar_database_up{instance="b"}', values: 1x59 0x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarDown, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica is up and able to read the database.

  - interval: 1m
    input_series:
      - {series: 'leafscar_runs_ended_total{state="completed"}', values: 0+100x120}
      - {series: 'leafscar_runs_ended_total{state="failed"}', values: 0+1x59 60+20x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarRunsFailing, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarRunsFailing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 5% of runs fail.

  - interval: 1m
    input_series:
      - {series: 'leafscar_sealer_lag_seconds', values: 1x59 0+60x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarSealerBehind, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarSealerBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Events have waited over a minute for a log position.

  - interval: 1m
    input_series:
      - {series: 'leafscar_index_lag_events', values: 0x49 500x5 0x3 40x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarIndexBehind, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarIndexBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: OpenSearch has not caught up for half an hour.

  - interval: 1m
    input_series:
      - {series: 'leafscar_queue_depth', values: 0x52 9x3 0x2 30x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarQueueBacklog, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarQueueBacklog
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Runs have been waiting for a worker for ten minutes.

  - interval: 1m
    input_series:
      - {series: leafscar_failing_checks, values: 0x59 1x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarUnhealthy, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A health check has failed for ten minutes. Run `leafscar doctor`.

  - interval: 1m
    input_series:
      - {series: leafscar_verification_failed, values: 0x59 1x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarVerificationFailed, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarVerificationFailed
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The ledger does not verify. Run `leafscar audit verify`.

  - interval: 1m
    input_series:
      - {series: leafscar_verification_late_seconds, values: 0x52 200x1 0x4 0+60x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarVerificationLate, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarVerificationLate
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica is verifying the ledger.

  - interval: 1m
    input_series:
      - {series: leafscar_checkpoint_store_away, values: 0x54 1 0x3 1x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarCheckpointStoreAway, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarCheckpointStoreAway
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No checkpoint can be published, so new events are unprotected.

  - interval: 1m
    input_series:
      - {series: leafscar_stamps_failing, values: 0x52 1x3 0x2 1x60}
    alert_rule_test:
      - {eval_time: 55m, alertname: LeafscarStampsFailing, exp_alerts: []}
      - eval_time: 2h
        alertname: LeafscarStampsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The time-stamping authority gives no usable stamp.
