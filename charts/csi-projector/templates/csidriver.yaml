apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels:
    {{- include "csi-projector.labels" . | nindent 4 }}
    # Without it, OpenShift admits the driver's volumes only in privileged namespaces.
    security.openshift.io/csi-ephemeral-volume-profile: {{ dig "volumeProfile" "restricted" (.Values.openShift | default dict) }}
spec:
  attachRequired: false
  podInfoOnMount: true
  volumeLifecycleModes: [Ephemeral]
  # The driver sets owners itself.
  fsGroupPolicy: None
  # Renewed tokens arrive only with a republish.
  requiresRepublish: true
  {{- if semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version }}
  # In the field of a request that no tool logs.
  serviceAccountTokenInSecrets: true
  {{- end }}
  tokenRequests:
    {{- $own := dict "audience" "" }}
    {{- range .Values.tokenRequests }}
    {{- if .audience }}
    - {{ toJson . }}
    {{- else }}{{ $own = . }}{{ end }}
    {{- end }}
    - {{ toJson $own }}
