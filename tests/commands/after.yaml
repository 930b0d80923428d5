# A comment that stays. Ünïcödé too.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  annotations:
    configmap.reloader.stakater.com/reload: "123,app"
    reloader.stakater.com/auto: "true"
    secret.reloader.stakater.com/reload: "other,db"
spec:
  template:
    metadata:
      annotations: {backup.velero.io/backup-volumes-excludes: "plain,keys,flow,all"}
    spec:
      serviceAccountName: web
      containers:
        - name: app
          args: [yes, "no", 0440, 1e3]
      volumes:
      - csi:
          driver: projector.csi
          readOnly: true
          volumeAttributes: {configMap: app}
        name: plain # so does this one
      - name: keys
        csi:
          driver: projector.csi
          readOnly: true
          volumeAttributes:
            defaultMode: "0440"
            sources: |
              - secret:
                  name: db
                  items:
                    - {key: password, path: db/password, mode: 0400}

      - {name: flow, csi: {driver: projector.csi, readOnly: true, volumeAttributes: {sources: "- downwardAPI:\n    items:\n      - path: a\n        fieldRef: {fieldPath: \"metadata.labels['a']\"}\n"}}}
      - name: all
        csi:
          driver: projector.csi
          readOnly: true
          volumeAttributes:
            sources: |
              - configMap: {name: "123", optional: true}
      - name: scratch
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: web-deployment-volumes-5c5a8348, namespace: shop}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["123", app]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [db]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web-deployment-volumes-5c5a8348, namespace: shop}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: web-deployment-volumes-5c5a8348
subjects:
  - {kind: ServiceAccount, name: web, namespace: shop}
