# For `promtool test rules`: each alert fires for the sick node, and not for the well one.
rule_files: [../../charts/csi-projector/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="j", instance="sick"}', values: 1x20 0x10}
      - {series: 'up{job="j", instance="well"}', values: 1x30}
      - {series: 'up{job="other", instance="sick"}', values: 0x30}
      - {series: 'csi_projector_budget_bytes{job="j", instance="sick"}', values: 100x30}
      - {series: 'csi_projector_budget_bytes{job="j", instance="well"}', values: 100x30}
      - {series: 'csi_projector_budget_used_bytes{job="j", instance="sick"}', values: 95x30}
      - {series: 'csi_projector_budget_used_bytes{job="j", instance="well"}', values: 80x30}
      - {series: 'csi_projector_stale_volumes{job="j", instance="sick"}', values: 2x30}
      - {series: 'csi_projector_stale_volumes{job="j", instance="well"}', values: 0x25 1x5}
      - {series: 'csi_projector_publishes_total{instance="sick", outcome="NotFound"}', values: 0+1x30}
      - {series: 'csi_projector_publishes_total{instance="well", outcome="NotFound"}', values: 0+1x3 3x27}
      - {series: 'csi_projector_publishes_total{instance="well", outcome="Repeated"}', values: 0+9x30}
      - {series: 'csi_projector_reloads_total{instance="sick", outcome="Failed"}', values: 0x25 1x5}
      - {series: 'csi_projector_reloads_total{instance="well", outcome="Failed"}', values: 0x5 1x25}
      - {series: 'csi_projector_validations_total{instance="sick", outcome="Refused"}', values: 0x25 1x5}
      - {series: 'csi_projector_validations_total{instance="well", outcome="Passed"}', values: 0+1x30}
      - {series: 'csi_projector_rollouts_halted{instance="sick"}', values: 0x20 1x10}
      - {series: 'csi_projector_rollout_leader{instance="sick"}', values: 1x20 0x10}
      - {series: 'csi_projector_rollout_leader{instance="well"}', values: 0x30}
      - {series: 'csi_projector_relay_budget_bytes{instance="sick"}', values: 100x30}
      - {series: 'csi_projector_relay_budget_bytes{instance="well"}', values: 100x30}
      - {series: 'csi_projector_relay_budget_used_bytes{instance="sick"}', values: 80x30}
      - {series: 'csi_projector_relay_budget_used_bytes{instance="well"}', values: 70x25 80x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CsiProjectorDown", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorStaleVolumes", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorPublishFailing", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorBudgetNearlyFull", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorReloadFailed", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorValidationFailed", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorRelayNearlyFull", instance="sick"}', value: 1}
          - {labels: '{alertname="CsiProjectorRolloutHalted"}', value: 1}
          - {labels: '{alertname="CsiProjectorRolloutsUnled"}', value: 1}
      - expr: count(ALERTS{alertname=~"CsiProjectorRollout.*"})
        eval_time: 19m
        exp_samples: []
