# Every labelled ConfigMap in the cluster, as plain files in folders, as Grafana wants them.
# Apply it in the namespace "default".
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  labels: {dashboard: "1"}
  annotations: {grafana_folder: shop}
data: {latency.json: "{}"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dashboards}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: dashboards}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: dashboards}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dashboards}
subjects: [{kind: ServiceAccount, name: dashboards, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: dashboards}
spec:
  serviceAccountName: dashboards
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: dashboards, mountPath: /dashboards}
  volumes:
    - name: dashboards
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          updates: perFile
          validate: "syntax: {path: '*.json', format: json}"   # a broken dashboard holds back only its own files
          sources: |
            - configMap:
                selector: {matchLabels: {dashboard: "1"}}
                namespaces: ["*"]
                path: "{namespace}-{name}-{key}"
                directoryAnnotation: grafana_folder
