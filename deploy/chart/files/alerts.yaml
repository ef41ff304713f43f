# A Prometheus rule file for the scrape job "descheduler". The chart puts in its own job's name.
groups:
  - name: descheduler
    rules:
      - alert: DeschedulerHasNoLeader
        expr: absent(descheduler_leader{job="descheduler"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No descheduler replica is leading, so nothing is evicted.
      - alert: DeschedulerNotSynced
        expr: descheduler_synced{job="descheduler"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no current view of the cluster, and evicts nothing."
      - alert: DeschedulerPolicyRefused
        expr: max by (job) (descheduler_policy_errors{job="descheduler", source="file"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file is refused. The last good one runs, but a restart would fail.
      - alert: DeschedulerEvictionsFailing
        expr: sum by (job) (increase(descheduler_pods_evicted_total{job="descheduler", result="error"}[15m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing evictions.
      - alert: DeschedulerMoveStuck
        expr: max by (job) (descheduler_stuck_moves{job="descheduler"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} soft taints or released pods are overdue. `reconciler clean-up` undoes them."
      - alert: DeschedulerWatchFailing
        expr: >-
          sum by (job, instance, resource) (increase(
            descheduler_watch_restarts_total{job="descheduler", reason!~"closed|forbidden"}[10m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing its watch of {{ $labels.resource }}."
      - alert: DeschedulerOverloaded
        expr: >-
          histogram_quantile(0.99, rate(descheduler_event_loop_lag_seconds_bucket{job="descheduler"}[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is falling behind, and probably needs more CPU."
      - alert: DeschedulerUsageMissing
        expr: max by (job) (descheduler_nodes_without_usage{job="descheduler"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} nodes have no fresh usage sample, and are left out of balancing."
      - alert: DeschedulerPausedForLong
        expr: max by (job) (descheduler_paused{job="descheduler", source="annotation"}) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Evictions have been paused for a day. `reconciler resume` ends the pause.
