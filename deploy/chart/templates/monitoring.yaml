{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "lorascope.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels:
      {{- include "lorascope.instance" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "lorascope.metadata" (dict "root" . "labels" .Values.alerts.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "lorascope.metadata" (dict "root" . "suffix" "-dashboard" "labels" (dict "grafana_dashboard" "1")) }}
data:
  lorascope.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
