# One ConfigMap in two built-in volumes. The annotation makes one of them live.
apiVersion: v1
kind: ConfigMap
metadata: {name: greeting}
data: {message: hello}
---
apiVersion: v1
kind: Pod
metadata:
  name: demo
  annotations:
    volume.projector.csi/projector: ""
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: projector, mountPath: /projector}
        - {name: built-in, mountPath: /built-in}
  volumes:
    - {name: projector, configMap: {name: greeting}}
    - {name: built-in, configMap: {name: greeting}}
