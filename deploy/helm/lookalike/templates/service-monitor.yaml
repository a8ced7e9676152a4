{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "lookalike.name" . }}
  {{- include "lookalike.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "lookalike.selector" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.monitoring.interval }}
      {{- if .Values.auth.keys }}
      authorization:
        credentials: { name: {{ include "lookalike.keys" . | quote }}, key: read-key }
      {{- end }}
      {{- with .Values.tls.secret }}
      {{- $ca := dict "secret" (dict "name" . "key" "ca.crt") }}
      {{- $serverName := printf "%s.%s.svc" (include "lookalike.name" $) $.Release.Namespace }}
      {{- $config := dict "ca" $ca "serverName" $serverName }}
      {{- range $field, $value := $.Values.monitoring.tlsConfig }}
      {{- $_ := set $config $field $value }}
      {{- end }}
      scheme: https
      tlsConfig:
        {{- toYaml $config | nindent 8 }}
      {{- end }}
{{- end }}
