# The node's name, zone and visible labels. This needs no grant.
apiVersion: v1
kind: Pod
metadata: {name: node}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - {name: node, mountPath: /node}
  volumes:
    - name: node
      csi:
        driver: projector.csi
        readOnly: true
        volumeAttributes:
          sources: |
            - node:
                items:
                  - {path: name, fieldRef: {fieldPath: metadata.name}}
                  - {path: zone, fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
                  - {path: labels, fieldRef: {fieldPath: metadata.labels}}
