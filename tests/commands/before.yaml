# A comment that stays. Ünïcödé too.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  annotations:
    reloader.stakater.com/auto: "true"
    secret.reloader.stakater.com/reload: other
spec:
  template:
    spec:
      serviceAccountName: web
      containers:
        - name: app
          args: [yes, "no", 0440, 1e3]
      volumes:
      - configMap:
          name: app
        name: plain # so does this one
      - name: keys
        secret:
          secretName: db
          defaultMode: 288
          items:
          - key: password
            path: db/password
            mode: 0400

      - {name: flow, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: "metadata.labels['a']"}}]}}
      - name: all
        projected:
          sources:
            - configMap: {name: "123", optional: true}
      - name: scratch
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: web}
