# Helm 4 takes post-renderers as plugins: helm plugin install integrations/helm/csi-projector
apiVersion: v1
type: postrenderer/v1
name: csi-projector
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: csi-projector
      args: [convert]
