groups:
  - name: csi-projector
    rules:
      - alert: CsiProjectorDown
        # Any target that served the driver's metrics within the hour, and no longer answers.
        expr: up == 0 and on (job, instance) max_over_time(csi_projector_budget_bytes[1h])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The driver on {{ $labels.instance }} is down.
          description: Its volumes get no updates, and pods that use it cannot start or stop. See the pod's log.
      - alert: CsiProjectorStaleVolumes
        expr: csi_projector_stale_volumes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} volumes on {{ $labels.instance }} are stale."
          description: They keep their last good content. `csi-projector status` in the driver's pod gives the cause.
      - alert: CsiProjectorPublishFailing
        expr: sum by (instance, outcome) (rate(csi_projector_publishes_total{outcome!~"Published|Repeated"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Mounts on {{ $labels.instance }} keep failing with {{ $labels.outcome }}.
          description: A pod is stuck in ContainerCreating. Its FailedMount event gives the cause and the fix.
      - alert: CsiProjectorReloadFailed
        expr: increase(csi_projector_reloads_total{outcome="Failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A program on {{ $labels.instance }} did not take its changed files.
          description: Its pod's ReloadFailed event gives the cause.
      - alert: CsiProjectorValidationFailed
        expr: increase(csi_projector_validations_total{outcome=~"Refused|NotRun"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: A change on {{ $labels.instance }} was held back by validate ({{ $labels.outcome }}).
          description: The volume keeps its last good content. Its pod's ValidationFailed or VolumeStale event gives the cause.
      - alert: CsiProjectorRolloutHalted
        expr: max(csi_projector_rollouts_halted) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The latest change of {{ $value }} workloads has failed its trial.
          description: >-
            Their pods, also new ones, stay on the stable revision. Find them with
            `kubectl get configrollouts -A`, and correct the source.
      - alert: CsiProjectorRolloutsUnled
        # Also when no replica answers at all.
        expr: max(max_over_time(csi_projector_rollout_leader[1d])) unless max(csi_projector_rollout_leader) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica of the controller runs the rollouts.
          description: Changes to volumes with rollout are held, and their new pods wait. See the controller's log.
      - alert: CsiProjectorBudgetNearlyFull
        expr: csi_projector_budget_used_bytes / csi_projector_budget_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Volumes on {{ $labels.instance }} use over 90% of the node's budget.
          description: New volumes and larger edits will be refused. Raise limits.nodeBudgetMiB, or project less.
      - alert: CsiProjectorRelayNearlyFull
        expr: csi_projector_relay_budget_used_bytes / csi_projector_relay_budget_bytes > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller's replica {{ $labels.instance }} uses over 75% of its relay's budget.
          description: It may have no room for the nodes of a replica that stops. Raise its memory limit, or add replicas.
