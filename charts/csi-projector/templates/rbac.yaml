{{- $name := include "csi-projector.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "csi-projector.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "csi-projector.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{ include "csi-projector.binding" (dict "root" . "role" $name "namespace" "*") }}
{{- range $kind, $namespaces := .Values.trusted }}
{{- if $namespaces }}
{{- $role := printf "%s-%s" $name (lower $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "csi-projector.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [{{ lower $kind }}], verbs: [get, list, watch]}
{{- range $namespaces }}
{{ include "csi-projector.binding" (dict "root" $ "role" $role "namespace" .) }}
{{- end }}
{{- end }}
{{- end }}
