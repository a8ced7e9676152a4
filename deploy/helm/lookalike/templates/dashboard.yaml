{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lookalike.name" . }}-dashboard
  {{- include "lookalike.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  lookalike.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
