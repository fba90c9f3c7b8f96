# Prometheus alert rules. The latency thresholds suit an 8B model on GPUs: set them to your own.
groups:
  - name: reprise
    rules:
      - alert: RepriseCannotServe
        expr: reprise_scheduler_ready == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no worker that can serve."
          description: "`reprise status` says why each worker is unreachable."

      - alert: RepriseWorkerUnreachable
        expr: reprise_scheduler_workers{state="unreachable"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of its workers."
          description: A worker that fails its self-check refuses to serve, and logs why.

      - alert: RepriseWorkerLeftDrained
        expr: reprise_scheduler_workers{state="draining"} > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the workers of {{ $labels.instance }} take no requests."
          description: An admin or an audit drained them. The scheduler's log says which.

      - alert: RepriseTenantsFileRejected
        expr: reprise_scheduler_tenants_file_rejected == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its tenants file, and would not start again."
          description: New keys and limits are not in force. `reprise tenants check FILE` says why.

      - alert: RepriseAuditMismatch
        expr: increase(reprise_scheduler_audits_total{outcome="mismatch"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A worker has computed a wrong answer.
          description: "The log of {{ $labels.instance }} names it, and says whether it was drained."

      - alert: RepriseReceiptsDropped
        expr: increase(reprise_scheduler_receipts_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its receipts."
          description: Serving is unaffected. The disk of --receipts is full, broken or slow.

      - alert: RepriseAuditsSkipped
        expr: |
          sum(rate(reprise_scheduler_audits_total{outcome="skipped"}[30m]))
            / sum(rate(reprise_scheduler_audits_total[30m])) > 0.5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of audits are skipped."
          description: Audits need idle capacity. Add workers, or lower --audit-rate.

      - alert: RepriseRequestsFailing
        expr: |
          sum(rate(reprise_scheduler_requests_total{code=~"INTERNAL|UNAVAILABLE|DATA_LOSS|UNKNOWN"}[5m]))
            / sum(rate(reprise_scheduler_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail through no fault of their own."

      - alert: RepriseFailingOver
        expr: sum(increase(reprise_scheduler_failovers_total[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Requests keep moving off workers that fail.
          description: Clients notice only a delay. Look for a worker that crashes or hangs.

      - alert: RepriseQueueBacklog
        expr: sum(reprise_scheduler_requests_waiting) > 0.5 * sum(reprise_scheduler_requests_running)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} requests wait for a worker with room."

      - alert: RepriseSlowFirstToken
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(reprise_scheduler_time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of requests wait over {{ $value | humanizeDuration }} for their first token."

      - alert: RepriseKvCacheTooSmall
        expr: rate(reprise_worker_preemptions_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps preempting requests, and computes them twice."
          description: Add workers, or lower --slots.

      - alert: RepriseAdapterMemoryTooSmall
        expr: rate(reprise_worker_adapter_displacements_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests on {{ $labels.instance }} keep waiting for their adapters' turns."
          description: Add workers, or raise --adapter-memory-gb.

      - alert: RepriseKvDiskErrors
        expr: increase(reprise_worker_disk_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The KV disk of {{ $labels.instance }} fails to {{ $labels.operation }} chunks."
          description: Answers are unaffected, because such chunks are computed again.

      - alert: RepriseLogsDropped
        expr: |
          increase(reprise_scheduler_log_lines_dropped_total[15m]) > 0
            or increase(reprise_worker_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops log lines."
          description: Serving is unaffected. Whatever reads its standard error is stuck or slow.
