apiVersion: v1
kind: ConfigMap
{{ include "lorascope.metadata" (dict "root" .) }}
data:
  config.yaml: |
    {{- include "lorascope.config" . | nindent 4 }}
