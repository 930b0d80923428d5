{{- define "csi-projector.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-{{ .Chart.Name }}{{ end }}
{{- end }}

{{- define "csi-projector.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "csi-projector.labels" -}}
{{ include "csi-projector.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "csi-projector.image" -}}
{{- with .Values.image }}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The volumes' pages are charged to the driver, so its limit is their budget plus room to work:
     512 MiB for itself, four templates, and two git fetches if any are allowed. */}}
{{- define "csi-projector.resources" -}}
{{- $limits := .Values.limits }}
{{- $git := ternary 0 (mul 2 (add 64 (mul 4 $limits.maxGitMiB))) (empty .Values.git.allow) }}
{{- $memory := printf "%dMi" (add $limits.nodeBudgetMiB 512 (mul 4 $limits.templateMemoryMiB) $git) }}
{{- toYaml (merge (deepCopy .Values.resources) (dict "limits" (dict "memory" $memory))) }}
{{- end }}

{{/* Binds the cluster role `role` to the driver: in `namespace`, or everywhere if that is "*". */}}
{{- define "csi-projector.binding" -}}
{{- $everywhere := eq .namespace "*" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" $everywhere }}
metadata:
  name: {{ .role }}
  {{- if not $everywhere }}
  namespace: {{ .namespace | quote }}
  {{- end }}
  labels: {{- include "csi-projector.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .role }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "csi-projector.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
