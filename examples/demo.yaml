# One ConfigMap, mounted through the driver and as a built-in volume.
apiVersion: v1
kind: ConfigMap
metadata: {name: greeting}
data: {message: hello}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: demo}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: demo}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [greeting], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: demo}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: demo}
subjects: [{kind: ServiceAccount, name: demo}]
---
apiVersion: v1
kind: Pod
metadata: {name: demo}
spec:
  serviceAccountName: demo
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: projector, mountPath: /projector}
        - {name: built-in, mountPath: /built-in}
  volumes:
    - name: projector
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes: {configMap: greeting}
    - name: built-in
      configMap: {name: greeting}
