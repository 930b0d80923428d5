# One ConfigMap three ways: a subPath mount that follows it, a pinned copy, and a staggered one.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {app.conf: first}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: updates}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: updates}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [settings], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: updates}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: updates}
subjects: [{kind: ServiceAccount, name: updates}]
---
apiVersion: v1
kind: Pod
metadata: {name: updates}
spec:
  serviceAccountName: updates
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: live, mountPath: /etc/app.conf, subPath: app.conf}
        - {name: pinned, mountPath: /pinned}
        - {name: staggered, mountPath: /staggered}
  volumes:
    - name: live
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes: {configMap: settings, updates: inPlace}
    - name: pinned
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes: {configMap: settings, updates: never}
    - name: staggered
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes: {configMap: settings, stagger: 10s}
