# Five nginx replicas that take each edit one at a time. One that nginx cannot parse reaches no pod. One that fails the
# probe is undone, and goes no further. Needs the chart values reload.enabled and runtime.socket.
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      server {
        listen 8080;
        return 200 "first";
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 5
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: nginx
          image: nginx:stable
          command: [nginx, -e, stderr, -c, /config/nginx.conf]
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1, failureThreshold: 2}
          volumeMounts: [{name: config, mountPath: /config}]
      volumes:
        # Naming the ConfigMap here is what lets the driver read it as the node.
        - {name: built-in, configMap: {name: web}}
        - name: config
          csi:
            driver: projector.csi
            readOnly: true
            volumeAttributes:
              from: built-in
              validate: |
                exec: {container: nginx, command: [nginx, -t, -e, stderr, -c, /config/..next/nginx.conf]}
              reload: |
                signal: {container: nginx}
              rollout: |
                settle: 5s
