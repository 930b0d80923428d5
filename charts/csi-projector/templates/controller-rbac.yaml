{{- with $name := include "csi-projector.controllerName" . }}
{{- $metadata := dict "name" $name "namespace" $.Release.Namespace "labels" (include "csi-projector.controllerLabels" $ | fromYaml) }}
{{- $hasRelay := include "csi-projector.hasRelay" $ }}
{{- $hasRollouts := include "csi-projector.hasRollouts" $ -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- if not (include "csi-projector.hasNodeAccess" $) }}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- if $hasRelay }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
  {{- if $hasRollouts }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Whether the node of a pod that is not Ready is lost.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
{{ include "csi-projector.binding" (dict "root" $ "role" $name "account" $name "namespace" "*") }}
{{- if or $hasRelay $hasRollouts }}
---
# Its rights in the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- merge (dict "name" (print $name "-served")) (omit $metadata "namespace") | toYaml | nindent 2 }}
rules:
  {{- if $hasRelay }}
  # It asks for one at a time, by name.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
  {{- end }}
  {{- if $hasRollouts }}
  # Confined by the ValidatingAdmissionPolicy of the controller's name.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # A halt's event, and the Deployment that it goes on.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  {{- end }}
{{- range $.Values.controller.namespaces | default (list "*") }}
{{ include "csi-projector.binding" (dict "root" $ "role" (print $name "-served") "account" $name "namespace" .) }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, list, watch, patch]}
  {{- if $hasRelay }}
  # The node of a driver's pod, which its token names only from Kubernetes 1.30.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  {{- if $hasRollouts }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
  # The chart cannot make the Lease, since Argo CD passes over that kind. RBAC cannot limit this to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
