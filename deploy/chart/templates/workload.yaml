{{- if .Values.multiNode.enabled -}}
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
{{- else -}}
apiVersion: apps/v1
kind: Deployment
{{- end }}
{{ include "lorascope.metadata" (dict "root" .) }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- $server := include "lorascope.pod" (dict "root" . "component" "server") }}
  {{- if .Values.multiNode.enabled }}
  startupPolicy: LeaderCreated
  leaderWorkerTemplate:
    size: {{ .Values.multiNode.nodes }}
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      {{- $server | nindent 6 }}
    workerTemplate:
      {{- include "lorascope.pod" (dict "root" . "component" "worker") | nindent 6 }}
  {{- else }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  strategy:
    # With several replicas, an update goes on even where no GPU is free for an extra pod.
    {{- $fewest := ternary .Values.keda.minReplicas .Values.replicas .Values.keda.enabled }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ ternary 1 0 (gt (int $fewest) 1) }}}
  selector:
    matchLabels:
      {{- include "lorascope.servers" . | nindent 6 }}
  template:
    {{- $server | nindent 4 }}
  {{- end }}
