# Prometheus alert rules for streams that run with --metrics-port. They expect a scrape job named "twinspark".
groups:
  - name: twinspark
    rules:
      - alert: TwinsparkStreamDown
        expr: up{job="twinspark"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The stream at {{ $labels.instance }} does not answer. Run twinspark status."
      - alert: TwinsparkUnhealthy
        expr: twinspark_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} is not healthy. Run twinspark status."
      - alert: TwinsparkStreamBehind
        expr: twinspark_lag_seconds > 300
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Records of {{ $labels.pipeline }} wait for more than 5 minutes."
      - alert: TwinsparkLagUnknown
        expr: twinspark_started == 1 unless twinspark_lag_seconds
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.pipeline }} cannot ask Kafka how far behind it is."
      - alert: TwinsparkRetentionNear
        expr: twinspark_retention_left_seconds < 21600 and twinspark_lag_seconds > 600
        labels: {severity: page}
        annotations:
          summary: "Retention may take records that {{ $labels.pipeline }} has not read, within 6 hours."
