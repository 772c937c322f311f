# Prometheus rules for sentinels that have a metrics-port and are scraped as the job "sentinel".
groups:
  - name: sentinel
    rules:
      - alert: SentinelDown
        expr: up{job="sentinel"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: SentinelCannotFailOver
        expr: sentinel_master_can_fail_over == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.master }} could not fail over; run sentinel status"
      - alert: SentinelMasterDown
        expr: sentinel_master_odown == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.master }} is down and has not been replaced"
      - alert: SentinelMasterFenced
        expr: sentinel_master_fenced == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.master }} is cut off, and its writes are paused"
      - alert: SentinelCannotSave
        expr: sentinel_save_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot save its state, so it casts no vote"
      - alert: SentinelRisk
        expr: sentinel_master_risks > 0 or sentinel_duplicate_id == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports a risk; run sentinel status"
      - alert: SentinelFailedOver
        expr: increase(sentinel_failovers_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.master }} has moved"
