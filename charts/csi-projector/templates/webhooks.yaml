{{- /* What all webhooks have. The controller adds the caBundle. */ -}}
{{- define "csi-projector.webhook" -}}
name: {{ .name }}.{{ .root.Values.driverName }}.webhook
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ .failurePolicy }}
timeoutSeconds: {{ eq .failurePolicy "Fail" | ternary 10 3 }}
clientConfig:
  service:
    name: {{ include "csi-projector.controllerName" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
    path: {{ .path }}
    port: 443
# Its own pods and the driver's must start without it.
objectSelector:
  matchExpressions:
    - {key: app.kubernetes.io/name, operator: NotIn, values: [{{ .root.Chart.Name }}, {{ .root.Chart.Name }}-controller]}
{{- end }}

{{- with $name := include "csi-projector.controllerName" . }}
{{- $driver := $.Values.driverName }}
{{- $prefix := printf "volume.%s/" $driver | squote }}
{{- $newPods := `{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}` }}
{{- $isAnnotated := printf "object.metadata.?annotations.orValue({}).exists(key, key.startsWith(%s))" $prefix }}
{{- $restarts := printf "metadata.?annotations[?'%s/restart'].orValue('false') != 'false'" $driver }}
{{- $isNotExempt := printf "object.metadata.?annotations[?'%s/adopt'].orValue('') != 'false' && !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()" $driver }}
{{- /* A namespace's trust comes to the controller as the path, so that it needs no right to read namespaces. */}}
{{- $trusts := list (dict "operator" "NotIn" "name" "" "path" "") (dict "operator" "In" "name" "-trusted" "path" "/trusted") }}
{{- /* No pod of the system waits for the controller. DigitalOcean upgrades no cluster where one could. */}}
{{- $system := list "kube-system" $.Release.Namespace | uniq | toJson }}
{{- $scopes := list (dict "operator" "NotIn" "name" "" "failurePolicy" "Fail") (dict "operator" "In" "name" "-system" "failurePolicy" "Ignore") -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "csi-projector.controllerLabels" $ | nindent 4 }}
  # AKS would otherwise edit the namespace selectors.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  # It is there without controller.restarts too, so that no pod is unprotected in silence.
  {{- range $scopes }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "restart" .name) "path" "/pin" "failurePolicy" .failurePolicy) | indent 4 | trim }}
    rules: [{{ $newPods }}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: kubernetes.io/metadata.name, operator: {{ .operator }}, values: {{ $system }}}
    matchConditions:
      - {name: restarts, expression: {{ print "object." $restarts | quote }}}
      # As in a pod that a backup restores.
      - {name: not-pinned, expression: "!object.spec.?volumes.orValue([]).exists(volume, volume.name == 'csi-projector-sources')"}
  {{- end }}
  {{- if include "csi-projector.hasRestarts" $ }}
  # Without the annotations of its restarts, a workload would be back at an earlier template, and at that one's content.
  {{- range $scopes }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "replaced" .name) "path" "/replaced" "failurePolicy" .failurePolicy) | indent 4 | trim }}
    rules: [{operations: [UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: kubernetes.io/metadata.name, operator: {{ .operator }}, values: {{ $system }}}
    matchConditions:
      - {name: restarts, expression: {{ print "object.spec.?template.?" $restarts | quote }}}
      - {name: not-the-controller, expression: "request.userInfo.username != 'system:serviceaccount:{{ $.Release.Namespace }}:{{ $name }}'"}
      # A manifest has no generation, and tools that apply one name themselves. Neither holds for kubectl rollout undo.
      - name: from-a-manifest
        expression: >-
          object.metadata.?generation.orValue(0) != oldObject.metadata.generation ||
            !(dyn(request).options.?fieldManager.orValue('') in ['', 'kubectl-rollout'])
      - name: loses-a-restart
        expression: >-
          ['{{ $driver }}/restartedAt', 'kubectl.kubernetes.io/restartedAt'].exists(key,
            oldObject.spec.template.metadata.?annotations[?key].hasValue() && !object.spec.?template.?metadata.?annotations[?key].hasValue())
  {{- end }}
  {{- end }}
  {{- range $scope := $scopes }}
  {{- range $trusts }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "annotated" .name $scope.name) "path" (print "/adopt/annotated" .path) "failurePolicy" $scope.failurePolicy) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules: [{{ $newPods }}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: {{ $driver }}/trust-annotations, operator: {{ .operator }}, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: {{ $scope.operator }}, values: {{ $system }}}
    matchConditions:
      - {name: annotated, expression: {{ quote $isAnnotated }}}
      - {name: not-exempt, expression: {{ quote $isNotExempt }}}
  {{- end }}
  {{- end }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" "labelled" "path" "/adopt/labelled" "failurePolicy" "Ignore") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules: [{{ $newPods }}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: {{ $driver }}/adopt, operator: In, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    matchConditions:
      - {name: not-exempt, expression: {{ quote $isNotExempt }}}
  # It keeps the driver's volumes out of Velero's backups, and a pod adopted when it is applied again or debugged.
  - {{ include "csi-projector.webhook" (dict "root" $ "name" "maintain" "path" "/maintain" "failurePolicy" "Ignore") | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules:
      - {operations: [CREATE, UPDATE], apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers], scope: Namespaced}
    {{- with include "csi-projector.served" $ }}
    namespaceSelector:
      matchExpressions: {{- nindent 8 . }}
    {{- end }}
    matchConditions:
      - name: has-a-volume-to-maintain
        expression: >-
          (oldObject == null ? object : oldObject).spec.?volumes.orValue([]).exists(volume,
            volume.?csi.?driver.orValue('') == '{{ $driver }}' && (oldObject != null && (oldObject.spec != object.spec ||
              [oldObject, object].exists(pod, pod.metadata.?annotations.orValue({}).exists(key, key.startsWith({{ $prefix }}) &&
                oldObject.metadata.?annotations[?key] != object.metadata.?annotations[?key]))) ||
              !(volume.name in object.metadata.?annotations[?'backup.velero.io/backup-volumes-excludes'].orValue('').split(','))))
  {{- if include "csi-projector.hasRollouts" $ }}
  # A pod that is refused is made again, while one without the label would wait for its mount for ever.
  {{- range $scope := $scopes }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "rollout" .name) "path" "/label" "failurePolicy" .failurePolicy) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    rules: [{{ $newPods }}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: kubernetes.io/metadata.name, operator: {{ $scope.operator }}, values: {{ $system }}}
    matchConditions:
      - name: has-an-unlabelled-rollout
        expression: >-
          !object.metadata.?labels[?'{{ $driver }}/rollout'].hasValue() && object.spec.?volumes.orValue([]).exists(volume,
            volume.?csi.?driver.orValue('') == '{{ $driver }}'
            && (volume.csi.?volumeAttributes.?rollout.hasValue() || volume.csi.?volumeAttributes.?preset.hasValue()))
  {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "csi-projector.controllerLabels" $ | nindent 4 }}
  # AKS would otherwise edit the namespace selectors.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  # Another webhook may add the volume that an annotation names, so only now can its absence refuse the pod.
  {{- range $scope := $scopes }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "unadopted" .name) "path" "/check/trusted" "failurePolicy" .failurePolicy) | indent 4 | trim }}
    rules: [{{ $newPods }}]
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: kubernetes.io/metadata.name, operator: {{ $scope.operator }}, values: {{ $system }}}
    matchConditions:
      - {name: not-exempt, expression: {{ quote $isNotExempt }}}
      - name: unadopted
        expression: >-
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith({{ $prefix }}) &&
            !object.spec.?volumes.orValue([]).exists(volume, {{ $prefix }} + volume.?csi.?volumeAttributes.?from.orValue('') == key))
  {{- end }}
  {{- range $trusts }}
  - {{ include "csi-projector.webhook" (dict "root" $ "name" (print "check" .name) "path" (print "/check" .path) "failurePolicy" "Ignore") | indent 4 | trim }}
    rules:
      - {{ $newPods }}
      - {operations: [CREATE, UPDATE], apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {operations: [CREATE, UPDATE], apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        {{- with include "csi-projector.served" $ }}{{ nindent 8 . }}{{ end }}
        - {key: {{ $driver }}/trust-annotations, operator: {{ .operator }}, values: ["true"]}
        - {key: {{ $driver }}/check, operator: NotIn, values: ["false"]}
    matchConditions:
      - name: uses-the-driver
        expression: >-
          object.{{ $restarts }} || [object.spec.?jobTemplate.orValue(object).spec.?template.orValue(object)].exists(pod,
            pod.?metadata.?annotations.orValue({}).exists(key, key.startsWith({{ $prefix }})) || pod.?{{ $restarts }} ||
            pod.spec.?volumes.orValue([]).exists(volume, volume.?csi.?driver.orValue('') == '{{ $driver }}'))
  {{- end }}
{{- end }}
