# Prometheus alert rules for any trimtab operator. They are also the `spec` of a PrometheusRule.
groups:
  - name: trimtab
    rules:
      - alert: OperatorCannotSee
        expr: trimtab_watch_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot watch {{ $labels.kind }} ({{ $labels.api_version }})"
          description: Changes to this kind go unnoticed. /readyz and the log name the cause.

      - alert: OperatorHasNoLeader
        expr: max by (namespace, job, name) (leader_election_master_status) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.job }} holds the Lease {{ $labels.name }}"
          description: No pass runs. Look at the Lease's holder, and at /readyz for a refusal.

      - alert: OperatorPassesFail
        expr: |
          sum by (namespace, job, controller) (rate(controller_runtime_reconcile_errors_total[10m]))
            / sum by (namespace, job, controller) (rate(controller_runtime_reconcile_total[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the passes of {{ $labels.controller }} fail"
          description: The Ready condition and the Events of each affected object say why.

      - alert: OperatorPanicsOrHangs
        expr: |
          increase(controller_runtime_reconcile_panics_total[15m])
            + increase(controller_runtime_reconcile_timeouts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A pass of {{ $labels.controller }} has panicked or run out of time"
          description: The object has the reason Panicked or TimedOut. Others are not affected.

      # A standby's line is always full, so only replicas with passes in progress count.
      - alert: OperatorFallsBehind
        expr: |
          sum without (name, priority) (workqueue_depth) > 0
            and controller_runtime_active_workers >= controller_runtime_max_concurrent_reconciles
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Every worker of {{ $labels.controller }} is busy, and {{ $value }} objects wait"
          description: Look for slow passes, or raise --max-concurrent-reconciles.

      - alert: OperatorFightsAnotherWriter
        expr: increase(trimtab_fights_total[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Another writer keeps undoing what {{ $labels.controller }} applies"
          description: The object has the reason FieldConflict, with the field and the other writer.

      - alert: OperatorIsThrottled
        expr: sum by (namespace, job) (rate(rest_client_requests_total{code="429"}[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The API server keeps throttling {{ $labels.job }}"
          description: Give it a larger share in API Priority and Fairness, or lower --max-requests-in-flight.
