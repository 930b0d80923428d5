{{- /* A free hand over pods/status could redirect any Service. This lets the account `name` write only its `own`
       conditions, and only to the pods for which `scope` is true. */ -}}
{{- define "csi-projector.policy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{- include "csi-projector.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: is-the-{{ .who }}
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:{{ .name }}'
  variables:
    - name: own
      expression: {{ printf "%s.map(name, '%s/' + name)" (toJson .own) .root.Values.driverName | quote }}
  validations:
    - expression: {{ quote .scope }}
      message: the {{ .who }} may write only to {{ .pods }}
    {{- /* Field by field and both ways, so that fields from a later Kubernetes are covered too. */}}
    {{- range $part, $free := dict "metadata" "['managedFields', 'resourceVersion']" "status" "['conditions']" }}
    {{- range list (list "object" "oldObject") (list "oldObject" "object") }}
    {{- $one := printf "dyn(%s.%s)" (first .) $part }}
    {{- $other := printf "dyn(%s.%s)" (last .) $part }}
    - expression: >-
        {{ $one }}.all(field, field in {{ $free }} || (field in {{ $other }} && {{ $one }}[field] == {{ $other }}[field]))
      message: the {{ $.who }} may change nothing in a pod's {{ $part }} but its own conditions
    {{- end }}
    {{- end }}
    - expression: >-
        object.status.?conditions.orValue([]).filter(each, !(each.type in variables.own))
        == oldObject.status.?conditions.orValue([]).filter(each, !(each.type in variables.own))
      message: the {{ .who }} may change only its own conditions
{{- include "csi-projector.policyBinding" . }}
{{- end }}

{{- define "csi-projector.policyBinding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "csi-projector.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}

{{- if eq (include "csi-projector.conditionWriter" .) "account" }}
{{- $scope := "has(oldObject.spec.nodeName) && oldObject.spec.nodeName in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])" }}
{{- $own := list "Current" "Versions" "Revision" }}
{{- include "csi-projector.policy" (dict "root" . "who" "driver" "name" (include "csi-projector.name" .) "own" $own "scope" $scope "pods" "the pods of its own node") }}
{{- end }}

{{- if include "csi-projector.hasRollouts" . }}
{{- $scope := printf "oldObject.metadata.?labels[?'%s/rollout'].hasValue()" .Values.driverName }}
{{- include "csi-projector.policy" (dict "root" . "who" "controller" "name" (include "csi-projector.controllerName" .) "own" (list "Assignment") "scope" $scope "pods" "pods with the rollout label") }}
{{- $controller := include "csi-projector.controllerName" . }}
---
# A free hand over Secrets could mint a ServiceAccount's token, or plant what a pod takes as optional.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $controller }}-copies
  labels: {{- include "csi-projector.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [configmaps, secrets]}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $controller }}'
  variables:
    - {name: it, expression: "dyn(request.operation == 'CREATE' ? object : oldObject)"}
  validations:
    - expression: >-
        variables.it.?immutable.orValue(false) && variables.it.?type.orValue('Opaque') == 'Opaque'
        && variables.it.metadata.name.startsWith('csi-projector-copy-')
        && variables.it.metadata.?labels[?'projector.csi/copy'].orValue('') == '{{ .Values.driverName }}'
      message: the controller may create and delete only its immutable, opaque, labelled copies
{{- include "csi-projector.policyBinding" (dict "root" . "name" (print $controller "-copies")) }}
{{- end }}
