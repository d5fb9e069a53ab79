rule_files: [../examples/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'twinspark_healthy{pipeline="bad"}', values: 1 1 0+0x18}
      - {series: 'twinspark_healthy{pipeline="good"}', values: 1+0x20}
      - {series: 'twinspark_lag_seconds{pipeline="bad"}', values: 0+60x20}
      - {series: 'twinspark_lag_seconds{pipeline="good"}', values: 1+0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: TwinsparkUnhealthy
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: page}
            exp_annotations: {summary: "bad is not healthy. Run twinspark status."}
      - eval_time: 20m
        alertname: TwinsparkStreamBehind
        exp_alerts:
          - exp_labels: {pipeline: bad, severity: page}
            exp_annotations: {summary: "Records of bad wait for more than 5 minutes."}
