# Lets Kustomize carry generated and prefixed names into the one-line attributes.
# List this file under `configurations:`. Names inside `sources` are text to Kustomize, and stay as they are.
nameReference:
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - {kind: Pod, path: spec/volumes/csi/volumeAttributes/configMap}
      - {kind: Deployment, path: spec/template/spec/volumes/csi/volumeAttributes/configMap}
      - {kind: StatefulSet, path: spec/template/spec/volumes/csi/volumeAttributes/configMap}
      - {kind: DaemonSet, path: spec/template/spec/volumes/csi/volumeAttributes/configMap}
      - {kind: ReplicaSet, path: spec/template/spec/volumes/csi/volumeAttributes/configMap}
      - {kind: Job, path: spec/template/spec/volumes/csi/volumeAttributes/configMap}
      - {kind: CronJob, path: spec/jobTemplate/spec/template/spec/volumes/csi/volumeAttributes/configMap}
  - kind: Secret
    version: v1
    fieldSpecs:
      - {kind: Pod, path: spec/volumes/csi/volumeAttributes/secret}
      - {kind: Deployment, path: spec/template/spec/volumes/csi/volumeAttributes/secret}
      - {kind: StatefulSet, path: spec/template/spec/volumes/csi/volumeAttributes/secret}
      - {kind: DaemonSet, path: spec/template/spec/volumes/csi/volumeAttributes/secret}
      - {kind: ReplicaSet, path: spec/template/spec/volumes/csi/volumeAttributes/secret}
      - {kind: Job, path: spec/template/spec/volumes/csi/volumeAttributes/secret}
      - {kind: CronJob, path: spec/jobTemplate/spec/template/spec/volumes/csi/volumeAttributes/secret}
