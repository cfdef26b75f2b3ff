groups:
  - name: fedtutor
    rules:
      - alert: FedtutorCoordinatorDown
        expr: up{job="fedtutor"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot read the coordinator's metrics
          description: Start it with `fedtutor server start`, or check the metrics token.

      - alert: FedtutorRoundStalled
        expr: |
          time() - fedtutor_run_progress_timestamp_seconds > fedtutor_run_round_timeout_seconds
          and ignoring (phase) fedtutor_run_phase{phase=~"queued|running|waiting"} == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No round has finished for {{ $value | humanizeDuration }}
          description: "`fedtutor run status` says whom the run is waiting for."

      - alert: FedtutorRunFailed
        expr: fedtutor_run_phase{phase="failed"} == 1
        labels:
          severity: critical
        annotations:
          summary: The last run failed
          description: "`fedtutor run status` gives the cause."

      - alert: FedtutorSiteOffline
        expr: fedtutor_site_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.site }} is offline"
          description: Its school can run `fedtutor site check`.

      - alert: FedtutorSiteSitsOut
        expr: fedtutor_site_sitting_out{fault!="no_answers"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.site }} sits out: {{ $labels.fault }}"
          description: Its school can run `fedtutor site check` and `fedtutor site models`.

      - alert: FedtutorSyncFailed
        expr: fedtutor_last_sync_failed == 1
        labels:
          severity: warning
        annotations:
          summary: The last sync failed, so schools have no fresh evidence
          description: "`fedtutor run sync --list` gives the cause."

      - alert: FedtutorModelWorse
        expr: fedtutor_last_verdict{verdict="worse"} == 1
        labels:
          severity: warning
        annotations:
          summary: The last run's model was worse, so schools keep the one that they have
          description: "`fedtutor run status` gives the figures and the likely cause."

      - alert: FedtutorQualityFalling
        expr: |
          fedtutor_model_best_auc - ignoring (split) fedtutor_model_auc{split="validation"} > 0.02
          and ignoring (phase) fedtutor_run_phase{phase="running"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Validation AUC is {{ $value | printf "%.3f" }} below this run's best
          description: The best model is kept. Stop the run, or lower its learning rate.

      - alert: FedtutorPrivacyBudgetNearlySpent
        expr: fedtutor_site_privacy_spent_epsilon / fedtutor_site_privacy_limit_epsilon >= 0.9
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.site }} has spent {{ $value | humanizePercentage }} of its privacy budget"
          description: It stops training at its limit, which only its school can raise.

      - alert: FedtutorCertificateExpiring
        expr: fedtutor_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: The coordinator's TLS certificate expires within 30 days, or has expired
          description: Renew it with `fedtutor server renew`. No site can connect after it expires.
