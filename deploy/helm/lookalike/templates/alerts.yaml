{{- if .Values.monitoring.alerts }}
{{- $job := `job="lookalike"` }}
{{- $release := printf `%s, namespace=%q, service=%q` $job .Release.Namespace (include "lookalike.headless" .) }}
{{- $claim := printf `{namespace=%q, persistentvolumeclaim="data-%s-0"}` .Release.Namespace (include "lookalike.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lookalike.name" . }}
  {{- include "lookalike.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- (.Files.Get "files/alerts.yaml" | replace $job $release | fromYaml).groups | toYaml | nindent 4 }}
    - name: lookalike-volume
      rules:
        - alert: LookalikeVolumeFilling
          expr: >-
            kubelet_volume_stats_available_bytes{{ $claim }}
            / kubelet_volume_stats_capacity_bytes{{ $claim }} < 0.15
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Less than 15% of Lookalike's volume is free.
            description: Writes are refused once it is full. Enlarge the claim.
{{- end }}
