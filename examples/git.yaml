# A directory of a git repository, kept current. Put in your repository and token, and allow the URL:
#   git: {allow: [{namespaces: [default], urls: ["https://git.example.com/team"]}]}
apiVersion: v1
kind: Secret
metadata: {name: git}
stringData: {user: robot, token: change-me}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: git}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: git}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [git], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: git}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: git}
subjects: [{kind: ServiceAccount, name: git}]
---
apiVersion: v1
kind: Pod
metadata: {name: git}
spec:
  serviceAccountName: git
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: dags, mountPath: /dags}
  volumes:
    - name: dags
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          sources: |
            - gitRepo:
                repository: https://git.example.com/team/app.git
                revision: main
                directory: .
                subdirectory: dags
                interval: 5s
                basicAuth: {secret: git, usernameKey: user, passwordKey: token}
