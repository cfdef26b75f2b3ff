# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a coordinator that stays down, not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="fedtutor"}', values: 1 0 1 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 1m, alertname: FedtutorCoordinatorDown}
      - eval_time: 7m
        alertname: FedtutorCoordinatorDown
        exp_alerts:
          - exp_labels: {job: fedtutor, severity: critical}
            exp_annotations:
              summary: Prometheus cannot read the coordinator's metrics
              description: Start it with `fedtutor server start`, or check the metrics token.

  - name: a round past its deadline, not a slow round or an ended run
    interval: 1m
    input_series:
      - {series: fedtutor_run_progress_timestamp_seconds, values: 0x40}
      - {series: fedtutor_run_round_timeout_seconds, values: 600x40}
      - {series: 'fedtutor_run_phase{phase="running"}', values: 1x12 0x27}
      - {series: 'fedtutor_run_phase{phase="waiting"}', values: 0x12 1x16 0x10}
      - {series: 'fedtutor_run_phase{phase="failed"}', values: 0x29 1x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: FedtutorRoundStalled}
      - {eval_time: 20m, alertname: FedtutorRunFailed}
      - eval_time: 17m
        alertname: FedtutorRoundStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No round has finished for 17m 0s
              description: "`fedtutor run status` says whom the run is waiting for."
      - {eval_time: 39m, alertname: FedtutorRoundStalled}
      - eval_time: 39m
        alertname: FedtutorRunFailed
        exp_alerts:
          - exp_labels: {phase: failed, severity: critical}
            exp_annotations:
              summary: The last run failed
              description: "`fedtutor run status` gives the cause."

  - name: a site that stays offline, not one that restarts
    interval: 1m
    input_series:
      - {series: 'fedtutor_site_up{site="north"}', values: 1 0x9}
      - {series: 'fedtutor_site_up{site="south"}', values: 1 0 0 0 1 1 1 0 0 0 1}
    alert_rule_test:
      - {eval_time: 3m, alertname: FedtutorSiteOffline}
      - eval_time: 9m
        alertname: FedtutorSiteOffline
        exp_alerts:
          - exp_labels: {site: north, severity: warning}
            exp_annotations:
              summary: north is offline
              description: Its school can run `fedtutor site check`.

  - name: a lasting fall in quality, not a wobble or an ended run
    interval: 1m
    input_series:
      - {series: fedtutor_model_best_auc, values: 0.8x30}
      - {series: 'fedtutor_model_auc{split="validation"}', values: 0.79x9 0.75x20}
      - {series: 'fedtutor_run_phase{phase="running"}', values: 1x19 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: FedtutorQualityFalling}
      - eval_time: 16m
        alertname: FedtutorQualityFalling
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Validation AUC is 0.050 below this run's best
              description: The best model is kept. Stop the run, or lower its learning rate.
      - {eval_time: 25m, alertname: FedtutorQualityFalling}

  - name: a privacy budget near its limit
    interval: 1m
    input_series:
      - {series: 'fedtutor_site_privacy_spent_epsilon{site="north"}', values: 4 7.5}
      - {series: 'fedtutor_site_privacy_limit_epsilon{site="north"}', values: 8 8}
    alert_rule_test:
      - {eval_time: 0m, alertname: FedtutorPrivacyBudgetNearlySpent}
      - eval_time: 1m
        alertname: FedtutorPrivacyBudgetNearlySpent
        exp_alerts:
          - exp_labels: {site: north, severity: info}
            exp_annotations:
              summary: north has spent 93.75% of its privacy budget
              description: It stops training at its limit, which only its school can raise.

  - name: a certificate with 30 days and 5 minutes left
    interval: 1m
    input_series:
      - {series: fedtutor_certificate_expiry_timestamp_seconds, values: 2592300x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: FedtutorCertificateExpiring}
      - eval_time: 6m
        alertname: FedtutorCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The coordinator's TLS certificate expires within 30 days, or has expired
              description: Renew it with `fedtutor server renew`. No site can connect after it expires.

  - name: a failed sync
    interval: 1m
    input_series:
      - {series: fedtutor_last_sync_failed, values: 0 0 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: FedtutorSyncFailed}
      - eval_time: 3m
        alertname: FedtutorSyncFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The last sync failed, so schools have no fresh evidence
              description: "`fedtutor run sync --list` gives the cause."

  - name: a bad export and a worse model, not a school that has no answers yet
    interval: 1m
    input_series:
      - {series: 'fedtutor_site_sitting_out{site="north", fault="export_cut_off"}', values: 1x3}
      - {series: 'fedtutor_site_sitting_out{site="new", fault="no_answers"}', values: 1x3}
      - {series: 'fedtutor_last_verdict{verdict="worse"}', values: 0 0 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: FedtutorModelWorse}
      - eval_time: 1m
        alertname: FedtutorSiteSitsOut
        exp_alerts:
          - exp_labels: {site: north, fault: export_cut_off, severity: warning}
            exp_annotations:
              summary: "north sits out: export_cut_off"
              description: Its school can run `fedtutor site check` and `fedtutor site models`.
      - eval_time: 3m
        alertname: FedtutorModelWorse
        exp_alerts:
          - exp_labels: {verdict: worse, severity: warning}
            exp_annotations:
              summary: The last run's model was worse, so schools keep the one that they have
              description: "`fedtutor run status` gives the figures and the likely cause."
