# A 0600 key that belongs to a non-root user, as ssh and PostgreSQL clients demand, despite fsGroup.
apiVersion: v1
kind: Secret
metadata: {name: ssh-key}
stringData: {id_ed25519: not a real key}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ownership}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ownership}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [ssh-key], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ownership}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ownership}
subjects: [{kind: ServiceAccount, name: ownership}]
---
apiVersion: v1
kind: Pod
metadata: {name: ownership}
spec:
  serviceAccountName: ownership
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 1000, runAsGroup: 1001, fsGroup: 2000}
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: key, mountPath: /key}
  volumes:
    - name: key
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          secret: ssh-key
          defaultMode: "0600"
          uid: runAsUser
          gid: runAsGroup
