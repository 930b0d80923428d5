# nginx takes a new configuration without a restart or a sidecar. Needs the chart value reload.enabled.
# For a program that reloads over HTTP, write: http: {port: 9090, path: /-/reload}
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log /dev/stdout;
      server {
        listen 8080;
        location / { return 200 "first"; }
      }
    }
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reload}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reload}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nginx], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reload}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reload}
subjects: [{kind: ServiceAccount, name: reload}]
---
apiVersion: v1
kind: Pod
metadata: {name: reload}
spec:
  serviceAccountName: reload
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: nginx:stable
      command: [nginx, -e, stderr, -c, /config/nginx.conf]
      volumeMounts:
        - {name: config, mountPath: /config}
  volumes:
    - name: config
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          configMap: nginx
          reload: |
            signal: {container: app, name: HUP}
