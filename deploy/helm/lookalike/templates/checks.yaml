{{/* Refuses values that would give an open server, or one that cannot start or be scraped. */}}
{{- $auth := .Values.auth }}
{{- $tls := .Values.tls }}
{{- $monitoring := .Values.monitoring }}
{{- if not .Values.image.repository }}
  {{- fail "set image.repository to where you pushed the image that deploy/Dockerfile builds" }}
{{- end }}
{{- if not (or $auth.keys $tls.clientCaSecret $auth.allowUnauthenticated) }}
  {{- fail "auth.keys=false would leave the server open; set tls.clientCaSecret, or auth.allowUnauthenticated if that is meant" }}
{{- end }}
{{- if and $auth.allowUnauthenticated (or $auth.keys $tls.clientCaSecret) }}
  {{- fail "auth.allowUnauthenticated has no effect unless auth.keys is false and tls.clientCaSecret is empty" }}
{{- end }}
{{- if and $tls.clientCaSecret (not $tls.secret) }}
  {{- fail "tls.clientCaSecret needs tls.secret, the server's own certificate" }}
{{- end }}
{{- if and $monitoring.serviceMonitor $tls.clientCaSecret (not $monitoring.tlsConfig.cert) }}
  {{- fail "with tls.clientCaSecret, Prometheus needs a certificate too; set monitoring.tlsConfig.cert and .keySecret" }}
{{- end }}
{{- if and $monitoring.alerts (not $monitoring.serviceMonitor) }}
  {{- fail "monitoring.alerts needs monitoring.serviceMonitor, whose labels the rules select" }}
{{- end }}
{{- if and .Values.gpu.enabled (has "dinov2-small-fast" .Values.models) }}
  {{- fail "dinov2-small-fast runs on the CPU only; take it out of models, or set gpu.enabled=false" }}
{{- end }}
{{- $cluster := .Values.cluster }}
{{- if and (not $cluster.store) (or (gt (int $cluster.shards) 1) $cluster.encoders.count) }}
  {{- fail "shards and encoders need cluster.store, the bucket that holds the data" }}
{{- end }}
{{- $running := lookup "v1" "Service" .Release.Namespace (include "lookalike.headless" .) }}
{{- $wanted := ternary (toString $cluster.shards) "single" (ne $cluster.store "") }}
{{- if ne $wanted (dig "metadata" "annotations" "lookalike/shards" $wanted $running) }}
  {{- fail "a release keeps its number of shards; install a second one on the same bucket, as docs/cluster.md says" }}
{{- end }}
