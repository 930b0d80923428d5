# One certificate for many namespaces, with no copies. Apply it in the namespace "default".
apiVersion: v1
kind: Namespace
metadata: {name: certs}
---
apiVersion: v1
kind: Secret
metadata:
  name: wildcard
  namespace: certs
stringData: {tls.crt: not a real certificate}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: shared-secret}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: shared-secret, namespace: certs}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [wildcard], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: shared-secret, namespace: certs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shared-secret}
subjects: [{kind: ServiceAccount, name: shared-secret, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: shared-secret}
spec:
  serviceAccountName: shared-secret
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: certs, mountPath: /certs}
  volumes:
    - name: certs
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          sources: |
            - secret: {name: wildcard, namespace: certs}
              prefix: tls
