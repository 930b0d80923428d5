# A configuration file with a password in it, and no init container.
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data: {host: db.shop}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: p/ss"word}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: template}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: template}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [app], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [db], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: template}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: template}
subjects: [{kind: ServiceAccount, name: template}]
---
apiVersion: v1
kind: Pod
metadata: {name: template}
spec:
  serviceAccountName: template
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: config, mountPath: /config}
  volumes:
    - name: config
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          sources: |
            - template:
                path: db.conf
                mode: 0400
                inputs:
                  app: {configMap: {name: app}}
                  db: {secret: {name: db}}
                text: |
                  url = postgres://app:{{ db.password | urlencode }}@{{ app.host }}/shop
                  password = {{ db.password | tojson }}
