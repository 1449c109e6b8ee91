{{- if .Values.inferencePool.enabled -}}
{{- $picker := .Values.inferencePool.endpointPicker -}}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
{{ include "lorascope.metadata" (dict "root" .) }}
spec:
  selector:
    matchLabels:
      {{- include "lorascope.servers" . | nindent 6 }}
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: {{ required "inferencePool.endpointPicker.name must name the picker's Service" $picker.name }}
    port: {number: {{ $picker.port }}}
    failureMode: FailOpen
{{- end }}
