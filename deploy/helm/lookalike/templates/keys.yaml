{{- if and .Values.auth.keys (not .Values.auth.existingSecret) }}
{{- $name := include "lookalike.keys" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "lookalike.metadata" . | nindent 2 }}
data:
  {{- range list "api-key" "read-key" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
