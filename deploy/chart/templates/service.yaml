apiVersion: v1
kind: Service
{{- /* A LeaderWorkerSet makes a Service of its own name. */}}
{{ include "lorascope.metadata" (dict "root" . "suffix" (ternary "-api" "" .Values.multiNode.enabled)) }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "lorascope.servers" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
