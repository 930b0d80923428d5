# An ordinary pod, whose ConfigMap volume one annotation makes live, with a reload in place of a sidecar.
# Needs the chart value reload.enabled.
apiVersion: v1
kind: ConfigMap
metadata: {name: site}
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
kind: Pod
metadata:
  name: adopt
  annotations:
    volume.projector.csi/config: |
      reload: {signal: {container: app, name: HUP}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: nginx:stable
      command: [nginx, -e, stderr, -c, /config/nginx.conf]
      volumeMounts:
        - {name: config, mountPath: /config}
  volumes:
    - name: config
      configMap: {name: site}
